//! Writes small snapshots, as JSON turned into a pickle.

use serde_json::{Value, json};

pub(crate) const MIB: u64 = 1 << 20;

pub(crate) fn pickle(value: &Value) -> Vec<u8> {
    [b"\x80\x02".as_slice(), &encode(value), b"."].concat()
}

fn encode(value: &Value) -> Vec<u8> {
    match value {
        Value::Null => b"N".to_vec(),
        Value::Bool(flag) => vec![if *flag { 0x88 } else { 0x89 }],
        Value::Number(number) if number.is_f64() => [&b"G"[..], &number.as_f64().unwrap().to_be_bytes()].concat(),
        Value::Number(number) => [&[0x8a, 8][..], &number.as_i64().unwrap().to_le_bytes()].concat(),
        Value::String(text) => [&b"X"[..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat(),
        Value::Array(items) => [b"](".to_vec(), items.iter().flat_map(encode).collect(), b"e".to_vec()].concat(),
        Value::Object(pairs) => {
            let pairs = pairs.iter().flat_map(|(key, value)| [encode(&json!(key)), encode(value)].concat());
            [b"}(".to_vec(), pairs.collect(), b"u".to_vec()].concat()
        }
    }
}

pub(crate) fn entry(action: &str, address: u64, size: u64) -> Value {
    json!({"action": action, "addr": address, "size": size, "stream": 0})
}

/// Each block is its size and, if it is live, its request.
pub(crate) fn segment(address: u64, blocks: &[(u64, Option<u64>)]) -> Value {
    let block = |(size, requested): &(u64, Option<u64>)| {
        let state = if requested.is_some() { "active_allocated" } else { "inactive" };
        json!({"size": size, "requested_size": requested.unwrap_or(0), "state": state})
    };
    let total: u64 = blocks.iter().map(|(size, _)| size).sum();
    json!({"device": 0, "address": address, "total_size": total, "stream": 0, "blocks": Vec::from_iter(blocks.iter().map(block))})
}

pub(crate) fn snapshot(segments: &[Value], trace: &[Value]) -> Vec<u8> {
    pickle(&json!({"segments": segments, "device_traces": [trace]}))
}
