//! The nodes of a PyTorch Execution Trace, in the flat schema and in Chakra's.

use crate::import::json::{self, Scan, Scanner, Stop};
use crate::recording::{Strings, Symbol};
use crate::tensor::{DataType, Shape};

/// Lists of tensors go a level or two deep.
const MAX_NESTING: u32 = 8;

pub(super) struct Tensor {
    pub(super) id: u64,
    pub(super) storage: u64,
    pub(super) bytes: u64,
    /// Where it ends in its storage.
    pub(super) extent: u64,
    pub(super) device: Symbol,
    pub(super) dtype: Option<DataType>,
    pub(super) shape: Shape,
    /// Which of the op's arguments it is, or is in.
    pub(super) argument: u32,
}

pub(super) struct Record {
    pub(super) id: i64,
    pub(super) parent: i64,
    pub(super) name: Symbol,
    /// The record function id.
    pub(super) function: u32,
    pub(super) has_schema: bool,
    pub(super) inputs: Vec<Tensor>,
    pub(super) outputs: Vec<Tensor>,
}

#[derive(Default)]
pub(super) struct Nodes {
    pub(super) strings: Strings,
    pub(super) records: Vec<Record>,
}

/// Values, shapes and types, as they are written.
type Side<'a> = [&'a [u8]; 3];

impl Nodes {
    pub(super) fn read(&mut self, json: &mut Scanner) -> Scan<()> {
        if json.peek()? != b'{' {
            return Err(Stop::Unexpected);
        }
        let ([mut id, mut parent, mut name, mut function, mut schema], mut sides) =
            ([&b""[..]; 5], [Side::default(); 2]);
        json.fields(|key, json| {
            let side = usize::from(key.starts_with(b"output"));
            let field = match key {
                b"id" => &mut id,
                b"parent" | b"ctrl_deps" => &mut parent,
                b"name" => &mut name,
                b"rf_id" => &mut function,
                b"op_schema" => &mut schema,
                b"inputs" | b"outputs" if json.peek()? == b'{' => {
                    return json.fields(|key, json| {
                        let (part, value) =
                            ([&b"values"[..], b"shapes", b"types"].iter().position(|it| *it == key), json.value()?);
                        part.into_iter().for_each(|part| sides[side][part] = value);
                        Ok(())
                    });
                }
                b"inputs" | b"outputs" => &mut sides[side][0],
                b"input_shapes" | b"output_shapes" => &mut sides[side][1],
                b"input_types" | b"output_types" => &mut sides[side][2],
                b"attrs" => {
                    for (key, value) in json::elements(json.value()?).map(attribute) {
                        match key {
                            b"rf_id" => function = value,
                            b"op_schema" => schema = value,
                            _ => {}
                        }
                    }
                    return Ok(());
                }
                _ => return json.value().map(drop),
            };
            json.value().map(|value| *field = value)
        })?;
        let [inputs, outputs] = sides.map(|side| self.tensors(side));
        let [id, parent, function] = [id, parent, function].map(|number| json::integer(number).unwrap_or(0));
        let name = self.strings.intern(&json::text(name));
        self.records.push(Record {
            id,
            parent,
            name,
            function: function as u32,
            has_schema: !schema.is_empty(),
            inputs,
            outputs,
        });
        Ok(())
    }

    fn tensors(&mut self, [values, shapes, types]: Side) -> Vec<Tensor> {
        let (mut found, mut shapes, mut types) = (Vec::new(), json::elements(shapes), json::elements(types));
        for (argument, value) in (0..).zip(json::elements(values)) {
            // A list's type names those of its tensors in turn, as in "GenericList[Tensor(float),Tensor(long)]".
            let (shape, names) = (shapes.next().unwrap_or_default(), json::text(types.next().unwrap_or_default()));
            let mut dtypes = names.split("Tensor(").skip(1).map(|rest| DataType::named(rest.split(')').next()?));
            self.collect(value, shape, 0, &mut |tensor| {
                let dtype = dtypes.next().flatten();
                found.extend((tensor.storage != 0).then_some(Tensor { dtype, argument, ..tensor }));
            });
        }
        found
    }

    fn collect(&mut self, value: &[u8], shape: &[u8], depth: u32, found: &mut dyn FnMut(Tensor)) {
        let parts: smallvec::SmallVec<[&[u8]; 7]> = json::elements(value).take(7).collect();
        let numbers =
            parts.first_chunk::<5>().map(|numbers| numbers.map(|number| json::integer(number).map(|it| it as u64)));
        if let (Some([Some(id), Some(storage), Some(offset), Some(count), Some(size)]), &[_, _, _, _, _, device]) =
            (numbers, &parts[..])
            && value.trim_ascii_end().strip_suffix(b"]").is_some_and(|rest| rest.trim_ascii_end().ends_with(b"\""))
        {
            let (bytes, extent) = (count.saturating_mul(size), offset.saturating_add(count).saturating_mul(size));
            let (device, shape) =
                (self.strings.intern(&json::text(device)), Shape::new(json::elements(shape).filter_map(json::integer)));
            found(Tensor { id, storage, bytes, extent, device, dtype: None, shape, argument: 0 });
        } else if depth < MAX_NESTING {
            let mut shapes = json::elements(shape);
            json::elements(value)
                .for_each(|inner| self.collect(inner, shapes.next().unwrap_or_default(), depth + 1, found));
        }
    }
}

/// An attribute's name and value.
fn attribute(object: &[u8]) -> (&[u8], &[u8]) {
    let mut found = (&b""[..], &b""[..]);
    // One that is not sound has no name.
    let _ = Scanner::new(object).fields(|key, json| {
        match (key, json.value()?) {
            (b"name", name) => found.0 = name,
            (b"value", value) => found.1 = value,
            _ => {}
        }
        Ok(())
    });
    found
}
