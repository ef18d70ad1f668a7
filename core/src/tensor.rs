//! Element types and shapes.

use smallvec::SmallVec;
use std::fmt;

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DataType(u8);

/// What Highwater knows about one element type.
struct ElementType {
    name: &'static str,
    /// 0 if elements have no fixed size.
    bits: u8,
}

/// The element types, in the order of TensorFlow's numbers for them.
const ELEMENT_TYPES: [ElementType; 34] = [
    ElementType { name: "unknown", bits: 0 },
    ElementType { name: "float32", bits: 32 },
    ElementType { name: "float64", bits: 64 },
    ElementType { name: "int32", bits: 32 },
    ElementType { name: "uint8", bits: 8 },
    ElementType { name: "int16", bits: 16 },
    ElementType { name: "int8", bits: 8 },
    ElementType { name: "string", bits: 0 },
    ElementType { name: "complex64", bits: 64 },
    ElementType { name: "int64", bits: 64 },
    ElementType { name: "bool", bits: 8 },
    ElementType { name: "qint8", bits: 8 },
    ElementType { name: "quint8", bits: 8 },
    ElementType { name: "qint32", bits: 32 },
    ElementType { name: "bfloat16", bits: 16 },
    ElementType { name: "qint16", bits: 16 },
    ElementType { name: "quint16", bits: 16 },
    ElementType { name: "uint16", bits: 16 },
    ElementType { name: "complex128", bits: 128 },
    ElementType { name: "float16", bits: 16 },
    ElementType { name: "resource", bits: 0 },
    ElementType { name: "variant", bits: 0 },
    ElementType { name: "uint32", bits: 32 },
    ElementType { name: "uint64", bits: 64 },
    ElementType { name: "float8_e5m2", bits: 8 },
    ElementType { name: "float8_e4m3fn", bits: 8 },
    ElementType { name: "float8_e4m3fnuz", bits: 8 },
    ElementType { name: "float8_e4m3b11fnuz", bits: 8 },
    ElementType { name: "float8_e5m2fnuz", bits: 8 },
    ElementType { name: "int4", bits: 4 },
    ElementType { name: "uint4", bits: 4 },
    ElementType { name: "int2", bits: 2 },
    ElementType { name: "uint2", bits: 2 },
    ElementType { name: "float4_e2m1fn", bits: 4 },
];

/// TensorFlow numbers a mutable reference to a tensor by adding this to the number of its element type.
const REFERENCE_OFFSET: u8 = 100;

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
        let number = u8::try_from(number).ok()?;
        // 0 is TensorFlow's invalid type, and a reference to it is invalid too.
        if number.is_multiple_of(REFERENCE_OFFSET) || number >= 2 * REFERENCE_OFFSET {
            return None;
        }
        Some(Self(number))
    }

    /// Finds a type by Highwater's name for it, or by its name in C++, which PyTorch and ONNX Runtime use.
    pub(crate) fn named(name: &str) -> Option<Self> {
        let lowercase = name.trim_start_matches("c10::").to_lowercase();
        let name = match lowercase.as_str() {
            "float" => "float32",
            "double" => "float64",
            "half" => "float16",
            "long" | "long int" | "long long" | "__int64" => "int64",
            "int" => "int32",
            "short" | "short int" => "int16",
            "signed char" => "int8",
            "unsigned char" => "uint8",
            other => other,
        };
        let number = ELEMENT_TYPES.iter().position(|element| element.name == name)?;
        Self::from_tensorflow(number as i32)
    }

    /// Finds a type by the name of PyTorch's `ScalarType`, such as `Byte`.
    pub(crate) fn of_scalar_type(name: &str) -> Option<Self> {
        match name {
            "Byte" => Some(Self::UINT8),
            "Char" => Some(Self::INT8),
            _ => Self::named(name),
        }
    }

    pub(crate) fn to_tensorflow(self) -> i32 {
        self.0.into()
    }

    /// The type of a mutable reference to a tensor of this type.
    pub fn reference(self) -> Self {
        Self(self.value().0 + REFERENCE_OFFSET)
    }

    /// The type of what a reference refers to, and otherwise the type itself.
    pub fn value(self) -> Self {
        Self(self.0 % REFERENCE_OFFSET)
    }

    /// Whether the tensor is a mutable reference to a variable.
    pub fn is_reference(self) -> bool {
        self.0 > REFERENCE_OFFSET
    }

    /// The width of one element, or `None` where it varies, as for strings.
    pub fn bits(self) -> Option<u32> {
        match self.element_type().bits {
            0 => None,
            bits => Some(bits.into()),
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self.element_type().name.contains("float")
    }

    fn element_type(self) -> &'static ElementType {
        let unknown = &ELEMENT_TYPES[0];
        ELEMENT_TYPES.get(usize::from(self.value().0)).unwrap_or(unknown)
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.is_reference() { "_ref" } else { "" };
        write!(f, "{}{suffix}", self.element_type().name)
    }
}

/// How a shape stores every unknown dimension, so that equal shapes compare as equal.
const UNKNOWN_DIM: i64 = -1;

/// A tensor's dimensions, any of which may be unknown. An unknown rank is `Option::<Shape>::None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[i64; 4]>);

impl Shape {
    /// A shape with these dimensions; a negative one is unknown.
    pub fn new(dims: impl IntoIterator<Item = i64>) -> Self {
        Self(dims.into_iter().map(|dim| dim.max(UNKNOWN_DIM)).collect())
    }

    /// The dimensions, outermost first.
    pub fn dims(&self) -> impl ExactSizeIterator<Item = Option<u64>> {
        self.0.iter().map(|dim| u64::try_from(*dim).ok())
    }

    /// The least memory that a tensor of this shape needs.
    ///
    /// An unknown dimension counts as 1 and an element of no fixed size as 0. The result stops at `u64::MAX`.
    pub fn least_bytes(&self, dtype: DataType) -> u64 {
        let mut bits = u128::from(dtype.bits().unwrap_or(0));
        for dim in self.dims() {
            bits = bits.saturating_mul(dim.unwrap_or(1).into());
        }
        u64::try_from(bits.div_ceil(8)).unwrap_or(u64::MAX)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims().map(|dim| dim.map_or("?".to_owned(), |dim| dim.to_string())).collect();
        write!(f, "[{}]", dims.join(", "))
    }
}
