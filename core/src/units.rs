//! Sizes and durations, as people read and type them.

/// No device holds a pebibyte, so a larger size means that a file is damaged.
pub(crate) const MAX_BYTES: u64 = 1 << 50;

/// Each unit's name and size, smallest first.
const BYTE_UNITS: [(&str, u64); 5] = [("B", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];
const TIME_UNITS: [(&str, u64); 4] = [("ns", 1), ("µs", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000)];
const FLOP_UNITS: [(&str, u64); 6] = [
    ("FLOP", 1),
    ("kFLOP", 10u64.pow(3)),
    ("MFLOP", 10u64.pow(6)),
    ("GFLOP", 10u64.pow(9)),
    ("TFLOP", 10u64.pow(12)),
    ("PFLOP", 10u64.pow(15)),
];
const BANDWIDTH_UNITS: [(&str, u64); 5] =
    [("B/s", 1), ("kB/s", 10u64.pow(3)), ("MB/s", 10u64.pow(6)), ("GB/s", 10u64.pow(9)), ("TB/s", 10u64.pow(12))];

/// From these amounts on, rounding would write "10.00" and "1000.0", so one decimal fewer is written.
const ROUNDS_TO_TEN: f64 = 9.995;
const ROUNDS_TO_THOUSAND: f64 = 999.95;

/// Writes a size in bytes, KiB, MiB, GiB or TiB.
pub fn format_bytes(bytes: u64) -> String {
    format_in_largest_unit(bytes, &BYTE_UNITS)
}

/// Writes a duration in ns, µs, ms or s.
pub fn format_ns(ns: u64) -> String {
    format_in_largest_unit(ns, &TIME_UNITS)
}

/// Writes a whole number with thousands separators.
pub fn format_count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}

/// Writes a count with its noun: "1 node", "1,200 nodes".
pub fn format_plural(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(count), if count == 1 { "" } else { "s" })
}

/// Writes an amount of arithmetic, as in "5.51 TFLOPs".
pub(crate) fn format_flops(flops: u64) -> String {
    format_in_largest_unit(flops, &FLOP_UNITS) + "s"
}

/// Writes a rate of arithmetic, as in "610.2 TFLOP/s".
pub(crate) fn format_flop_rate(flops_per_second: u64) -> String {
    format_in_largest_unit(flops_per_second, &FLOP_UNITS) + "/s"
}

/// Writes a bandwidth. Its units are decimal, as on every data sheet.
pub(crate) fn format_bandwidth(bytes_per_second: u64) -> String {
    format_in_largest_unit(bytes_per_second, &BANDWIDTH_UNITS)
}

/// Writes a share in whole percent, and never rounds it to nothing or to everything.
pub(crate) fn format_percent(share: f64) -> String {
    match format!("{:.0}%", share * 100.0).as_str() {
        "0%" if share > 0.0 => "under 1%".to_owned(),
        "100%" if share < 1.0 => "over 99%".to_owned(),
        percent => percent.to_owned(),
    }
}

/// How much of an amount falls to one second. Returns `None` if it took no time.
pub(crate) fn per_second(amount: u64, duration_ns: u64) -> Option<u64> {
    let rate = (u128::from(amount) * 1_000_000_000).checked_div(duration_ns.into())?;
    Some(u64::try_from(rate).unwrap_or(u64::MAX))
}

/// The sum of whichever of two amounts are known.
pub(crate) fn add_known(first: Option<u64>, second: Option<u64>) -> Option<u64> {
    match (first, second) {
        (Some(first), Some(second)) => Some(first.saturating_add(second)),
        _ => first.or(second),
    }
}

/// Writes a value in the largest of `units` that it reaches.
fn format_in_largest_unit(value: u64, units: &[(&str, u64)]) -> String {
    let (name, unit_size) = units.iter().rfind(|(_, unit_size)| value >= *unit_size).unwrap_or(&units[0]);
    if *unit_size == 1 {
        return format!("{value} {name}");
    }
    let amount = value as f64 / *unit_size as f64;
    if amount < ROUNDS_TO_TEN {
        format!("{amount:.2} {name}")
    } else if amount < ROUNDS_TO_THOUSAND {
        format!("{amount:.1} {name}")
    } else {
        format!("{amount:.0} {name}")
    }
}

/// The last two parts of a path, which are enough to tell files apart.
pub(crate) fn short_path(path: &str) -> &str {
    match path.rmatch_indices(['/', '\\']).nth(1) {
        Some((separator, _)) => &path[separator + 1..],
        None => path,
    }
}

/// Text that is not a size.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("\"{0}\" is not a size; write bytes, or a number and a unit such as 24GiB, 24GB or 24g")]
pub struct ParseSizeError(String);

/// Reads a size. `24GB` is decimal; `24GiB` and `24g` are binary; a bare number is bytes.
pub fn parse_size(text: &str) -> Result<u64, ParseSizeError> {
    size_in_bytes(text.trim()).ok_or_else(|| ParseSizeError(text.to_owned()))
}

/// Reads the size of a device.
#[doc(hidden)]
pub fn parse_capacity(text: &str) -> Result<u64, String> {
    let bytes = parse_size(text).map_err(|error| error.to_string())?;
    if bytes <= MAX_BYTES { Ok(bytes) } else { Err("a device's size can be at most 1 PiB".to_owned()) }
}

fn size_in_bytes(text: &str) -> Option<u64> {
    let number_length = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(number_length);
    let unit_bytes = bytes_per_unit(&unit.trim_start().to_ascii_lowercase())?;
    let is_fraction_of_byte = unit_bytes == 1 && number.contains('.');
    if is_fraction_of_byte {
        return None;
    }
    // The arithmetic is in whole numbers, so that 1.1GB is exactly 1,100,000,000.
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let denominator = 10u128.checked_pow(fraction.len() as u32)?;
    u64::try_from(digits.checked_mul(unit_bytes)? / denominator).ok()
}

/// Reads a unit that is in lower case.
fn bytes_per_unit(unit: &str) -> Option<u128> {
    if unit.is_empty() || unit == "b" {
        return Some(1);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let power = match prefix {
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        _ => return None,
    };
    match suffix {
        "" | "i" | "ib" => Some(1024u128.pow(power)),
        "b" => Some(1000u128.pow(power)),
        _ => None,
    }
}
