//! Element types and shapes.

use smallvec::SmallVec;
use std::fmt;

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataType(u8);

/// Name and width in bits, by TensorFlow's number for the type. Width 0 means that elements have no fixed size.
#[rustfmt::skip]
const TYPES: [(&str, u8); 34] = [
    ("unknown", 0), ("float32", 32), ("float64", 64), ("int32", 32), ("uint8", 8), ("int16", 16), ("int8", 8),
    ("string", 0), ("complex64", 64), ("int64", 64), ("bool", 8), ("qint8", 8), ("quint8", 8), ("qint32", 32),
    ("bfloat16", 16), ("qint16", 16), ("quint16", 16), ("uint16", 16), ("complex128", 128), ("float16", 16),
    ("resource", 0), ("variant", 0), ("uint32", 32), ("uint64", 64), ("float8_e5m2", 8), ("float8_e4m3fn", 8),
    ("float8_e4m3fnuz", 8), ("float8_e4m3b11fnuz", 8), ("float8_e5m2fnuz", 8), ("int4", 4), ("uint4", 4),
    ("int2", 2), ("uint2", 2), ("float4_e2m1fn", 4),
];
const REFERENCE: u8 = 100;

#[allow(missing_docs)]
impl DataType {
    pub const FLOAT16: Self = Self(19);
    pub const BFLOAT16: Self = Self(14);
    pub const FLOAT32: Self = Self(1);
    pub const FLOAT64: Self = Self(2);
    pub const INT8: Self = Self(6);
    pub const UINT8: Self = Self(4);
    pub const INT32: Self = Self(3);
    pub const INT64: Self = Self(9);
    pub const BOOL: Self = Self(10);
    pub const STRING: Self = Self(7);
    pub(crate) const RESOURCE: Self = Self(20);
}

impl DataType {
    pub(crate) fn from_tensorflow(number: i32) -> Option<Self> {
        u8::try_from(number).ok().filter(|n| n % REFERENCE != 0 && *n < 2 * REFERENCE).map(Self)
    }

    /// By our name for it, or by that of C++, which PyTorch and ONNX Runtime use.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let name = match name.trim_start_matches("c10::").to_lowercase().as_str() {
            "float" => "float32",
            "double" => "float64",
            "half" => "float16",
            "long" | "long int" | "long long" | "__int64" => "int64",
            "int" => "int32",
            "short" | "short int" => "int16",
            "signed char" => "int8",
            "unsigned char" => "uint8",
            name => TYPES.iter().find(|(known, _)| *known == name)?.0,
        };
        Self::from_tensorflow(TYPES.iter().position(|(known, _)| *known == name)? as i32)
    }

    pub(crate) fn to_tensorflow(self) -> i32 {
        self.0.into()
    }

    /// The type of a mutable reference to a tensor of this type.
    pub fn reference(self) -> Self {
        Self(self.0 % REFERENCE + REFERENCE)
    }

    /// The type of what a reference refers to, and otherwise the type itself.
    pub fn value(self) -> Self {
        Self(self.0 % REFERENCE)
    }

    /// Whether the tensor is a mutable reference to a variable.
    pub fn is_reference(self) -> bool {
        self.0 > REFERENCE
    }

    /// The width of one element, or `None` where it varies, as for strings.
    pub fn bits(self) -> Option<u32> {
        Some(u32::from(self.describe().1)).filter(|bits| *bits > 0)
    }

    pub(crate) fn is_float(self) -> bool {
        self.describe().0.contains("float")
    }

    fn describe(self) -> (&'static str, u8) {
        *TYPES.get(usize::from(self.0 % REFERENCE)).unwrap_or(&TYPES[0])
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.describe().0, if self.is_reference() { "_ref" } else { "" })
    }
}

/// A tensor's dimensions, any of which may be unknown. An unknown rank is `Option::<Shape>::None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[i64; 4]>);

impl Shape {
    /// A shape with these dimensions; a negative one is unknown.
    pub fn new(dims: impl IntoIterator<Item = i64>) -> Self {
        Self(dims.into_iter().map(|dim| dim.max(-1)).collect())
    }

    /// The dimensions, outermost first.
    pub fn dims(&self) -> impl ExactSizeIterator<Item = Option<u64>> {
        self.0.iter().map(|dim| u64::try_from(*dim).ok())
    }

    /// The least memory that a tensor of this shape needs.
    ///
    /// An unknown dimension counts as 1 and an element of no fixed size as 0. The result stops at `u64::MAX`.
    pub fn least_bytes(&self, dtype: DataType) -> u64 {
        let element = u128::from(dtype.bits().unwrap_or(0));
        let bits = self.dims().fold(element, |bits, dim| bits.saturating_mul(dim.unwrap_or(1).into()));
        u64::try_from(bits.div_ceil(8)).unwrap_or(u64::MAX)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims().map(|dim| dim.map_or("?".to_owned(), |dim| dim.to_string())).collect();
        write!(f, "[{}]", dims.join(", "))
    }
}
