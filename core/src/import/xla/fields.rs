//! The numbers of the fields that are read one at a time, by message. `proto/schemas/xla.proto` has the messages.

pub(super) mod space {
    pub(crate) const PLANES: u32 = 1;
}

pub(super) mod plane {
    pub(crate) const NAME: u32 = 2;
    pub(crate) const LINES: u32 = 3;
    pub(crate) const EVENT_METADATA: u32 = 4;
    pub(crate) const STAT_METADATA: u32 = 5;
    pub(crate) const STATS: u32 = 6;
}

pub(super) mod line {
    pub(crate) const NAME: u32 = 2;
    pub(crate) const TIMESTAMP_NS: u32 = 3;
    pub(crate) const EVENTS: u32 = 4;
}

pub(super) mod event {
    pub(crate) const METADATA_ID: u32 = 1;
    pub(crate) const OFFSET_PS: u32 = 2;
    pub(crate) const DURATION_PS: u32 = 3;
    pub(crate) const STATS: u32 = 4;
}

pub(super) mod stat {
    pub(crate) const METADATA_ID: u32 = 1;
    pub(crate) const DOUBLE: u32 = 2;
    pub(crate) const UINT64: u32 = 3;
    pub(crate) const INT64: u32 = 4;
    pub(crate) const STRING: u32 = 5;
    pub(crate) const BYTES: u32 = 6;
    pub(crate) const REFERENCE: u32 = 7;
}

pub(super) mod hlo {
    pub(crate) const MODULE: u32 = 1;
    pub(crate) const BUFFER_ASSIGNMENT: u32 = 3;
}

pub(super) mod module {
    pub(crate) const NAME: u32 = 1;
    pub(crate) const COMPUTATIONS: u32 = 3;
}

pub(super) mod computation {
    pub(crate) const INSTRUCTIONS: u32 = 2;
}

pub(super) mod instruction {
    pub(crate) const NAME: u32 = 1;
    pub(crate) const OPCODE: u32 = 2;
    pub(crate) const SHAPE: u32 = 3;
}
