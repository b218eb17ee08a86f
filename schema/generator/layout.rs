//! Lists every fact that the wire format depends on, one a line, for the tests to pin.

use super::model::{Field, Presence, Schema, Type};

pub fn print(schema: &Schema) -> String {
    let identifier = schema.identifier.as_deref().unwrap_or("none");
    let mut text = format!("root {} identifier={identifier}\n", schema.root);
    for item in schema.enums.iter().chain(&schema.unions) {
        for (member, value) in &item.members {
            text += &format!("{}::{member} = {value}{}\n", item.name, item.repr);
        }
    }
    for item in &schema.structs {
        text += &format!("struct {} fields={}\n", item.name, item.fields.len());
    }
    for table in schema.structs.iter().chain(&schema.tables) {
        for field in &table.fields {
            text += &format!("{}.{} id={} {}\n", table.name, field.name, field.id, describe(field));
        }
    }
    text
}

fn describe(field: &Field) -> String {
    let element = match &field.element {
        Type::Scalar(name) => name,
        Type::String => "string",
        Type::Enum(name) | Type::Union(name) | Type::Object(name) => name.as_str(),
    };
    let declared = if field.is_vector { format!("[{element}]") } else { element.to_owned() };
    let align = field.force_align.map(|bytes| format!(" align={bytes}")).unwrap_or_default();
    match field.presence {
        Presence::Required => format!("{declared}{align} required"),
        Presence::Optional => format!("{declared}{align} optional"),
        Presence::DefaultInteger(value) => format!("{declared} default={value}"),
        Presence::DefaultReal(value) => format!("{declared} default={value:?}"),
    }
}
