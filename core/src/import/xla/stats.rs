//! The stats of a profile's events. A stat is a named value.

use super::id_table::IdTable;
use crate::import::json;
use crate::strings::{Strings, Symbol};
use highwater_proto::xla::{XStat, x_stat::Value};
use smallvec::SmallVec;
use std::cell::OnceCell;

/// What the profiler writes for a name that it was not given. The last is a TPU's.
pub(super) const NO_NAMES: [&str; 3] = ["", "(null)", "dummy"];

/// Few events have more of the stats that Highwater reads.
const USUAL_STAT_COUNT: usize = 16;

/// The stats that Highwater reads.
#[derive(Clone, Copy)]
pub(super) enum StatKind {
    HloOp,
    HloModule,
    ProgramId,
    FrameworkOp,
    /// The outermost range around a launch, which is how early releases of TensorFlow 2 name its op.
    OuterAnnotation,
    StepNumber,
    MemcpyDetails,
    MemsetDetails,
    ProfileStartTime,
    AllocatorName,
    /// Which of the host's TPUs a memory event is about.
    DeviceIndex,
    Address,
    AllocatedBytes,
    RequestedBytes,
    TotalBytes,
    /// What a TPU has set aside for the temporaries of its programs, beside the total.
    ProgramBytes,
    Region,
    DataType,
    Shape,
    /// Whether a call of a `tf.function` traced it.
    FunctionCall,
    TracingCount,
    HloCategory,
    Flops,
    /// The FLOPs without a correction for the speed of their element type.
    ModelFlops,
    BytesAccessed,
    DeviceName,
    DeviceVendor,
    CoreCount,
    MemorySize,
    /// This must stay the last, for [`StatKind::COUNT`].
    HloProto,
}

impl StatKind {
    const COUNT: usize = Self::HloProto as usize + 1;

    fn named(name: &[u8]) -> Option<Self> {
        let kind = match name {
            b"hlo_op" => Self::HloOp,
            b"hlo_module" => Self::HloModule,
            b"program_id" => Self::ProgramId,
            b"tf_op" => Self::FrameworkOp,
            b"level 0" => Self::OuterAnnotation,
            b"step_num" => Self::StepNumber,
            b"memcpy_details" => Self::MemcpyDetails,
            b"memset_details" => Self::MemsetDetails,
            b"allocator_name" => Self::AllocatorName,
            b"index_on_host" | b"device_ordinal" => Self::DeviceIndex,
            b"profile_start_time" => Self::ProfileStartTime,
            b"bytes_reserved" => Self::ProgramBytes,
            b"addr" => Self::Address,
            b"allocation_bytes" => Self::AllocatedBytes,
            b"requested_bytes" => Self::RequestedBytes,
            b"bytes_allocated" => Self::TotalBytes,
            b"region_type" => Self::Region,
            b"data_type" => Self::DataType,
            b"shape" | b"tensor_shapes" => Self::Shape,
            b"tf_function_call" => Self::FunctionCall,
            b"tracing_count" => Self::TracingCount,
            b"hlo_category" => Self::HloCategory,
            b"flops" => Self::Flops,
            b"model_flops" => Self::ModelFlops,
            b"bytes_accessed" => Self::BytesAccessed,
            b"gpu_device_name" | b"device_type_string" => Self::DeviceName,
            b"device_vendor" => Self::DeviceVendor,
            b"core_count" => Self::CoreCount,
            b"memory_size" => Self::MemorySize,
            b"Hlo Proto" => Self::HloProto,
            _ => return None,
        };
        Some(kind)
    }
}

/// The names of one plane's stats, by their ids.
pub(super) type StatNames = IdTable<StatName>;

/// A stat may also refer to any name as its value.
pub(super) struct StatName {
    text: Box<[u8]>,
    kind: Option<StatKind>,
    /// Millions of events refer to a few texts, so each is interned once.
    symbol: OnceCell<Option<Symbol>>,
}

impl StatName {
    pub(super) fn new(text: Vec<u8>) -> Self {
        Self { kind: StatKind::named(&text), text: text.into(), symbol: OnceCell::new() }
    }
}

#[derive(Clone, Copy)]
pub(super) enum StatValue<'a> {
    Missing,
    /// An unsigned integer keeps its bit pattern.
    Integer(i64),
    Double(f64),
    Bytes(&'a [u8]),
    /// The id of a text in [`StatNames`].
    Reference(i64),
}

impl<'a> StatValue<'a> {
    fn of(stat: &'a XStat) -> Self {
        match &stat.value {
            None => Self::Missing,
            Some(Value::Int64Value(number)) => Self::Integer(*number),
            Some(Value::Uint64Value(number)) => Self::Integer(*number as i64),
            Some(Value::DoubleValue(number)) => Self::Double(*number),
            Some(Value::StrValue(bytes) | Value::BytesValue(bytes)) => Self::Bytes(bytes),
            Some(Value::RefValue(id)) => Self::Reference(*id as i64),
        }
    }
}

/// The stats of one event, by their kind.
pub(super) struct EventStats<'a> {
    names: &'a StatNames,
    /// For each kind, one more than its position in `values`, or 0. This is far less to clear than a value of each kind.
    positions: [u8; StatKind::COUNT],
    values: SmallVec<[StatValue<'a>; USUAL_STAT_COUNT]>,
}

impl<'a> EventStats<'a> {
    #[inline(always)]
    pub(super) fn new(names: &'a StatNames) -> Self {
        Self { names, positions: [0; StatKind::COUNT], values: SmallVec::new() }
    }

    /// Returns `None` if Highwater does not read the stats with this id.
    #[inline(always)]
    pub(super) fn kind_of(&self, id: i64) -> Option<StatKind> {
        self.names.get(id)?.kind
    }

    /// Of two stats of one kind, the later counts.
    #[inline(always)]
    pub(super) fn set(&mut self, id: i64, value: StatValue<'a>) {
        let Some(kind) = self.kind_of(id) else { return };
        match self.position(kind) {
            Some(position) => self.values[position] = value,
            None => self.add(kind, value),
        }
    }

    /// Adds the stats that many events share, unless the event has its own of their kind.
    #[inline]
    pub(super) fn inherit(&mut self, shared: &'a [XStat]) {
        for stat in shared.iter().rev() {
            if let Some(kind) = self.kind_of(stat.metadata_id)
                && self.position(kind).is_none()
            {
                self.add(kind, StatValue::of(stat));
            }
        }
    }

    #[inline(always)]
    fn add(&mut self, kind: StatKind, value: StatValue<'a>) {
        self.values.push(value);
        self.positions[kind as usize] = self.values.len() as u8;
    }

    #[inline(always)]
    fn position(&self, kind: StatKind) -> Option<usize> {
        usize::from(self.positions[kind as usize]).checked_sub(1)
    }

    #[inline(always)]
    fn value(&self, kind: StatKind) -> StatValue<'a> {
        self.position(kind).map_or(StatValue::Missing, |position| self.values[position])
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    #[inline]
    pub(super) fn has(&self, kind: StatKind) -> bool {
        !matches!(self.value(kind), StatValue::Missing)
    }

    #[inline]
    pub(super) fn integer(&self, kind: StatKind) -> Option<i64> {
        match self.value(kind) {
            StatValue::Missing => None,
            StatValue::Integer(number) => Some(number),
            StatValue::Double(number) => Some(number.round() as i64),
            StatValue::Bytes(_) | StatValue::Reference(_) => json::integer(self.bytes(kind)?),
        }
    }

    #[inline]
    pub(super) fn bytes(&self, kind: StatKind) -> Option<&'a [u8]> {
        match self.value(kind) {
            StatValue::Bytes(bytes) => Some(bytes),
            StatValue::Reference(id) => Some(&self.names.get(id)?.text),
            _ => None,
        }
    }

    /// Returns `None` for a text that is empty or only stands in for one.
    #[inline(always)]
    pub(super) fn symbol(&self, kind: StatKind, strings: &mut Strings) -> Option<Symbol> {
        match self.value(kind) {
            StatValue::Bytes(text) => intern_name(text, strings),
            StatValue::Reference(id) => {
                let name = self.names.get(id)?;
                *name.symbol.get_or_init(|| intern_name(&name.text, strings))
            }
            _ => None,
        }
    }
}

fn intern_name(text: &[u8], strings: &mut Strings) -> Option<Symbol> {
    if NO_NAMES.iter().any(|name| name.as_bytes() == text) { None } else { Some(strings.intern_utf8(text)) }
}
