//! Our own schemas, for look-ups at run time.

use hashbrown::HashMap;
use prost::Message as _;
use prost::encoding::WireType;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use std::sync::LazyLock;

pub(super) type Message = &'static DescriptorProto;
pub(super) type Field = &'static FieldDescriptorProto;

/// By full name, with a leading dot.
#[derive(Default)]
struct Schema {
    messages: HashMap<String, DescriptorProto>,
    enums: HashMap<String, EnumDescriptorProto>,
}

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = Schema::default();
    for file in FileDescriptorSet::decode(highwater_proto::DESCRIPTORS).expect("the build wrote them").file {
        schema.add(&format!(".{}", file.package()), &file.message_type, &file.enum_type);
    }
    schema
});

impl Schema {
    fn add(&mut self, scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) {
        self.enums.extend(enums.iter().map(|each| (format!("{scope}.{}", each.name()), each.clone())));
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type, &message.enum_type);
            self.messages.insert(name, message.clone());
        }
    }
}

pub(super) fn message(name: &str) -> Message {
    &SCHEMA.messages[name]
}

pub(super) fn enum_number(field: Field, name: &[u8]) -> Option<i32> {
    SCHEMA.enums[field.type_name()]
        .value
        .iter()
        .find(|value| value.name().as_bytes() == name)
        .map(|value| value.number())
}

pub(super) fn wire_type(field: Field) -> WireType {
    match field.r#type() {
        Type::Message | Type::String | Type::Bytes => WireType::LengthDelimited,
        Type::Double | Type::Fixed64 | Type::Sfixed64 => WireType::SixtyFourBit,
        Type::Float | Type::Fixed32 | Type::Sfixed32 => WireType::ThirtyTwoBit,
        _ => WireType::Varint,
    }
}

pub(super) fn accepts(field: Field, found: WireType) -> bool {
    found == wire_type(field) || (found == WireType::LengthDelimited && field.label() == Label::Repeated)
}
