//! Prints a schema as Rust. The output only declares types and lists their fields: the logic is
//! in `src/wire/`, written once against the `Table`, `Union` and `Value` traits.

use super::model::{Enum, Field, Presence, Schema, Table, Type};

/// Tables that stand for the hand-written enums of the same name. Their structs end in `Table`.
const OPERAND_TABLES: [&str; 4] = ["IntOrVid", "FloatOrVid", "VidOrTid", "IntOrVidOrTid"];

/// Stays an integer, as in the delegate, so that one `DType` conversion serves both.
const DTYPE_ENUM: &str = "ScalarType";

/// A larger member of a union is boxed, so that a shared node fits in one cache line.
const MAX_UNBOXED_BYTES: usize = 32;

pub fn print(schema: &Schema) -> String {
    let enums = schema.enums.iter().filter(|item| item.name != DTYPE_ENUM).map(print_enum);
    let unions = schema.unions.iter().map(|union| print_union(schema, union));
    let tables = schema.tables.iter().map(print_table);
    enums.chain(unions).chain(tables).chain([print_root(schema)]).collect()
}

fn each<T>(items: impl IntoIterator<Item = T>, print: impl FnMut(T) -> String) -> String {
    items.into_iter().map(print).collect()
}

fn print_root(Schema { root, identifier, .. }: &Schema) -> String {
    format!(
        "impl {root} {{
    /// The FlatBuffer, which must fit in 2 GiB. Equal values give equal bytes.
    pub fn encode(&self) -> Vec<u8> {{ rt::encode(self, {identifier:?}) }}
    /// Verifies and reads a FlatBuffer.
    pub fn decode(bytes: &[u8]) -> crate::Result<Self> {{ rt::decode(bytes, {identifier:?}) }}
}}\n"
    )
}

fn print_enum(Enum { name, repr, members }: &Enum) -> String {
    let variants = each(members, |(member, value)| format!("{} = {value}, ", camel_case(member)));
    let all = each(members, |(member, _)| format!("{name}::{}, ", camel_case(member)));
    format!(
        "#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum {name} {{ #[default] {variants}}}
rt::enum_value!({name}, {repr}, [{all}]);\n\n"
    )
}

/// `DYNAMIC_BOUND` becomes `DynamicBound`; `TensorSlot` stays.
fn camel_case(name: &str) -> String {
    if name.contains(char::is_lowercase) {
        return name.to_owned();
    }
    each(name.split('_').filter_map(|word| word.split_at_checked(1)), |(first, rest)| {
        first.to_owned() + &rest.to_lowercase()
    })
}

fn print_union(schema: &Schema, Enum { name, members, .. }: &Enum) -> String {
    let [mut variants, mut refs, mut muts, mut tags, mut froms] = [const { String::new() }; 5];
    for (table, tag) in members {
        let variant = table.strip_suffix("Node").unwrap_or(table);
        let fields =
            schema.tables.iter().filter(|item| item.name == *table).flat_map(|item| &item.fields);
        let (payload, wrap, unwrap) = if fields.map(rough_size).sum::<usize>() > MAX_UNBOXED_BYTES {
            (format!("Box<{table}>"), "Box::new(table)", "table.as_ref()")
        } else {
            (table.clone(), "table", "table")
        };
        let unwrap_mut = unwrap.replace("as_ref", "as_mut");
        variants += &format!("    {variant}({payload}),\n");
        refs += &format!("        Self::{variant}(table) => ({tag}, {unwrap}),\n");
        muts += &format!("        Self::{variant}(table) => {unwrap_mut},\n");
        tags += &format!("        {tag} => Self::{variant}(Default::default()),\n");
        froms += &format!(
            "impl From<{table}> for {name} {{ fn from(table: {table}) -> Self {{ Self::{variant}({wrap}) }} }}\n"
        );
    }
    let first = members.first().map_or("", |(table, _)| table);
    format!(
        "#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum {name} {{\n{variants}}}
impl Default for {name} {{ fn default() -> Self {{ {first}::default().into() }} }}
impl rt::Union for {name} {{
    const NAME: &str = {name:?};
    fn member(&self) -> (u8, &dyn rt::Table) {{ match self {{\n{refs}    }} }}
    fn member_mut(&mut self) -> &mut dyn rt::Table {{ match self {{\n{muts}    }} }}
    fn from_tag(tag: u8) -> Option<Self> {{ Some(match tag {{\n{tags}        _ => return None,\n    }}) }}
}}
rt::union_value!({name});
{froms}\n"
    )
}

/// About how many bytes a field takes in its struct.
fn rough_size(field: &Field) -> usize {
    match &field.element {
        _ if field.is_vector => 24,
        Type::String => 24,
        Type::Object(name) if !matches!(name.as_str(), "Tid" | "Vid") => 16,
        Type::Scalar("i64" | "u64" | "f64") => 8,
        _ if field.presence == Presence::Optional => 8,
        _ => 4,
    }
}

fn print_table(table: &Table) -> String {
    let Table { name: schema_name, fields } = table;
    let suffix = if OPERAND_TABLES.contains(&schema_name.as_str()) { "Table" } else { "" };
    let name = format!("{schema_name}{suffix}");
    let declarations = each(fields, |field| format!("pub {}: {}, ", field.name, rust_type(field)));
    let defaults = each(fields, |field| format!("{}: {}, ", field.name, default_value(field)));
    let descriptions = each(fields, |field| format!("        {},\n", describe(table, field)));
    let arms = |borrow: &str| {
        each(fields.iter().enumerate(), |(index, field)| {
            format!("{index} => Some({borrow}self.{}), ", field.name)
        })
    };
    let (refs, muts) = (arms("&"), arms("&mut "));
    let visitors = if is_node(table) { print_visitors(table) } else { String::new() };
    let (derives, equality) = if fields.iter().any(is_float) {
        ("", print_equality_by_bits(&name, fields))
    } else {
        (", PartialEq, Eq", String::new())
    };
    let hash = print_hash(&name, table);
    format!(
        "#[derive(Clone, Debug{derives})]
pub struct {name} {{ {declarations}}}
impl Default for {name} {{ fn default() -> Self {{ Self {{ {defaults}}} }} }}
{equality}{hash}impl rt::Table for {name} {{
    fn layout(&self) -> &'static rt::Layout {{ const {{ &rt::Layout {{ name: {schema_name:?}, fields: &[\n{descriptions}    ] }} }} }}
    fn value(&self, index: usize) -> Option<&dyn rt::Value> {{ match index {{ {refs}_ => None }} }}
    fn value_mut(&mut self, index: usize) -> Option<&mut dyn rt::Value> {{ match index {{ {muts}_ => None }} }}
{visitors}}}\n\n"
    )
}

fn is_node(table: &Table) -> bool {
    table.name.ends_with("Node")
}

/// Scan's body writes its `outputs`, and the node itself then reads them.
fn is_result(table: &Table, field: &Field) -> bool {
    is_node(table)
        && table.name != "ScanNode"
        && matches!(field.name.as_str(), "out" | "outs" | "outputs")
}

/// Every pass walks the slots of every node, which is too slow by way of the list of fields.
fn print_visitors(table: &Table) -> String {
    let body = |method: &str, borrow: &str| {
        let [operands, results] = [false, true].map(|wanted| {
            let fields = table.fields.iter().filter(|field| is_result(table, field) == wanted);
            each(fields, |field| {
                format!("rt::Value::{method}({borrow}self.{}, _visit); ", field.name)
            })
        });
        format!("match role {{ rt::Role::Result => {{ {results}}} _ => {{ {operands}}} }}")
    };
    let (shared, unique) = (body("visit", "&"), body("visit_mut", "&mut "));
    format!(
        "    fn slots(&self, role: rt::Role, _visit: &mut dyn FnMut(rt::Slot)) {{ {shared} }}
    fn slots_mut<'a>(&'a mut self, role: rt::Role, _visit: &mut dyn FnMut(rt::SlotMut<'a>)) {{ {unique} }}\n"
    )
}

fn is_float(field: &Field) -> bool {
    matches!(field.element, Type::Scalar("f32" | "f64"))
}

/// Comparing floats by their bits makes NaN equal itself and tells 0.0 from -0.0.
fn compared(owner: &str, field: &Field) -> String {
    match is_float(field) {
        true => format!("rt::Bits::bits(&{owner}.{})", field.name),
        false => format!("{owner}.{}", field.name),
    }
}

fn print_equality_by_bits(name: &str, fields: &[Field]) -> String {
    let test = |field| format!("{} == {}", compared("self", field), compared("other", field));
    let tests = fields.iter().map(test).collect::<Vec<_>>().join(" && ");
    format!(
        "impl PartialEq for {name} {{ fn eq(&self, other: &Self) -> bool {{ {tests} }} }}
impl Eq for {name} {{}}\n"
    )
}

/// Results are left out, so that nodes which compute the same thing hash alike.
fn print_hash(name: &str, table: &Table) -> String {
    let hashes = each(table.fields.iter().filter(|field| !is_result(table, field)), |field| {
        format!("std::hash::Hash::hash(&{}, _state); ", compared("self", field))
    });
    format!(
        "impl std::hash::Hash for {name} {{ fn hash<H: std::hash::Hasher>(&self, _state: &mut H) {{ {hashes}}} }}\n"
    )
}

fn rust_type(field: &Field) -> String {
    let element = match &field.element {
        Type::Scalar(name) => name,
        // The container has a table named `String`.
        Type::String => "std::string::String",
        Type::Enum(name) if name == DTYPE_ENUM => "i8",
        Type::Enum(name) | Type::Union(name) | Type::Object(name) => name.as_str(),
    };
    match field.presence {
        _ if field.is_vector => format!("Vec<{element}>"),
        Presence::Optional => format!("Option<{element}>"),
        _ => element.to_owned(),
    }
}

fn default_value(field: &Field) -> String {
    match (field.presence, &field.element) {
        (Presence::Required | Presence::Optional, _) => "Default::default()".to_owned(),
        (Presence::DefaultReal(value), _) => format!("{value:?}"),
        (Presence::DefaultInteger(value), Type::Scalar("bool")) => (value != 0).to_string(),
        (Presence::DefaultInteger(value), Type::Enum(name)) if name != DTYPE_ENUM => {
            format!("{name}::from_code({value}).unwrap_or_default()")
        }
        (Presence::DefaultInteger(value), _) => value.to_string(),
    }
}

/// The `rt::Field` of a field.
fn describe(table: &Table, field: &Field) -> String {
    let presence = match (field.presence, &field.element) {
        (Presence::Required, _) => "Required".to_owned(),
        (Presence::Optional, _) => "Optional".to_owned(),
        (Presence::DefaultReal(value), Type::Scalar("f32")) => {
            format!("Default({})", (value as f32).to_bits())
        }
        (Presence::DefaultReal(value), _) => format!("Default({})", value.to_bits()),
        (Presence::DefaultInteger(value), _) => format!("Default({})", value.cast_unsigned()),
    };
    let role = match field.element {
        Type::Union(_) => "Union",
        _ if is_result(table, field) => "Result",
        _ if field.force_align.is_some() => "AlignedBytes",
        _ => "Plain",
    };
    format!(
        "rt::Field::new({:?}, {}, rt::Presence::{presence}, rt::Role::{role})",
        field.name, field.id
    )
}
