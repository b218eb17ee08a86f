//! What the generator needs to know of a schema, reflected from its binary form.

use flatbuffers_reflection::reflection::{self, BaseType};

use super::Result;

#[derive(PartialEq)]
pub struct Schema {
    pub tables: Vec<Table>,
    /// Hand-written in Rust; reflected so that their layout is pinned.
    pub structs: Vec<Table>,
    pub enums: Vec<Enum>,
    pub unions: Vec<Enum>,
    pub root: String,
    pub identifier: Option<String>,
}

#[derive(PartialEq)]
pub struct Table {
    pub name: String,
    /// In order of id, without the tags of unions.
    pub fields: Vec<Field>,
}

#[derive(PartialEq)]
pub struct Field {
    pub name: String,
    pub id: u16,
    /// The type of the field, or of its elements.
    pub element: Type,
    pub is_vector: bool,
    pub presence: Presence,
    pub force_align: Option<usize>,
}

#[derive(PartialEq)]
pub enum Type {
    /// By its Rust name.
    Scalar(&'static str),
    String,
    Enum(String),
    Union(String),
    /// A table or a struct.
    Object(String),
}

/// What it means when a field is left out.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Required,
    Optional,
    DefaultInteger(i64),
    DefaultReal(f64),
}

/// An enum, or a union whose members are named after their tables.
#[derive(PartialEq)]
pub struct Enum {
    pub name: String,
    pub repr: &'static str,
    pub members: Vec<(String, i64)>,
}

impl Schema {
    pub fn reflect(binary: &[u8]) -> Result<Self> {
        let source = reflection::root_as_schema(binary)?;
        let mut schema = Self {
            tables: Vec::new(),
            structs: Vec::new(),
            enums: Vec::new(),
            unions: Vec::new(),
            root: unqualified(source.root_table().ok_or("there is no root_type")?.name()),
            identifier: source.file_ident().filter(|text| !text.is_empty()).map(str::to_owned),
        };
        for object in source.objects() {
            let list = if object.is_struct() { &mut schema.structs } else { &mut schema.tables };
            list.push(reflect_table(source, object)?);
        }
        for item in source.enums() {
            let list = if item.is_union() { &mut schema.unions } else { &mut schema.enums };
            list.push(reflect_enum(item)?);
        }
        Ok(schema)
    }
}

fn reflect_table(schema: reflection::Schema, object: reflection::Object) -> Result<Table> {
    let mut fields = object
        .fields()
        .iter()
        .filter(|field| field.type_().base_type() != BaseType::UType)
        .map(|field| {
            reflect_field(schema, field)
                .map_err(|error| format!("{}.{}: {error}", object.name(), field.name()).into())
        })
        .collect::<Result<Vec<_>>>()?;
    fields.sort_by_key(|field| field.id);
    Ok(Table { name: unqualified(object.name()), fields })
}

fn reflect_field(schema: reflection::Schema, field: reflection::Field) -> Result<Field> {
    let declared = field.type_();
    let is_vector = declared.base_type() == BaseType::Vector;
    let base = if is_vector { declared.element() } else { declared.base_type() };
    let element = match (base, usize::try_from(declared.index())) {
        (BaseType::String, _) => Type::String,
        (BaseType::Obj, Ok(index)) => Type::Object(unqualified(schema.objects().get(index).name())),
        (BaseType::Union, Ok(index)) => Type::Union(unqualified(schema.enums().get(index).name())),
        (_, Ok(index)) => Type::Enum(unqualified(schema.enums().get(index).name())),
        (_, Err(_)) => Type::Scalar(scalar_name(base)?),
    };
    let is_scalar = !is_vector && matches!(element, Type::Scalar(_) | Type::Enum(_));
    let presence = if field.required() {
        Presence::Required
    } else if field.optional() || !is_scalar {
        Presence::Optional
    } else if matches!(base, BaseType::Float | BaseType::Double) {
        Presence::DefaultReal(field.default_real())
    } else {
        Presence::DefaultInteger(field.default_integer())
    };
    let mut attributes = field.attributes().into_iter().flatten();
    let force_align = attributes.find(|attribute| attribute.key() == "force_align");
    let force_align = force_align.and_then(|item| item.value()).map(str::parse).transpose()?;
    if force_align.is_some_and(|bytes| bytes != 16 || base != BaseType::UByte) {
        return Err("force_align is implemented only as 16 on [ubyte]".into());
    }
    let name = field.name().to_owned();
    Ok(Field { name, id: field.id(), element, is_vector, presence, force_align })
}

fn reflect_enum(item: reflection::Enum) -> Result<Enum> {
    let members = item.values().iter().filter(|member| !item.is_union() || member.value() != 0);
    Ok(Enum {
        name: unqualified(item.name()),
        repr: scalar_name(item.underlying_type().base_type())?,
        members: members.map(|member| (member.name().to_owned(), member.value())).collect(),
    })
}

fn scalar_name(base: BaseType) -> Result<&'static str> {
    Ok(match base {
        BaseType::Bool => "bool",
        BaseType::Byte => "i8",
        BaseType::UByte | BaseType::UType => "u8",
        BaseType::Int => "i32",
        BaseType::UInt => "u32",
        BaseType::Long => "i64",
        BaseType::ULong => "u64",
        BaseType::Float => "f32",
        BaseType::Double => "f64",
        other => return Err(format!("the type {other:?} is not implemented").into()),
    })
}

fn unqualified(name: &str) -> String {
    name.rsplit('.').next().unwrap_or(name).to_owned()
}
