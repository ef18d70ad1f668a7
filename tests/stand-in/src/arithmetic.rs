//! What the two libraries share: their operands, their workspace, and the faults that tests plant in an algorithm.

use crate::*;
use half::{bf16, f16};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    Float,
    Half,
    Brain,
}

/// Dense elements in the device's memory.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub(crate) address: usize,
    pub(crate) count: usize,
    pub(crate) of: Type,
}

impl Operand {
    fn bytes(self) -> usize {
        self.count * if self.of == Type::Float { 4 } else { 2 }
    }

    fn read(self) -> Result<Vec<f32>, c_int> {
        let mut bytes = Vec::new();
        // SAFETY: It runs only while all the bytes are mapped.
        let copy = || bytes.extend(unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes()) });
        memory::access(self.address, self.bytes(), copy)?;
        Ok(match self.of {
            Type::Float => bytes.as_chunks().0.iter().map(|bytes| f32::from_ne_bytes(*bytes)).collect(),
            Type::Half => bytes.as_chunks().0.iter().map(|bytes| f16::from_ne_bytes(*bytes).into()).collect(),
            Type::Brain => bytes.as_chunks().0.iter().map(|bytes| bf16::from_ne_bytes(*bytes).into()).collect(),
        })
    }

    fn write(self, values: &[f32]) -> Status {
        let bytes: Vec<u8> = match self.of {
            Type::Float => values.iter().flat_map(|value| value.to_ne_bytes()).collect(),
            Type::Half => values.iter().flat_map(|value| f16::from_f32(*value).to_ne_bytes()).collect(),
            Type::Brain => values.iter().flat_map(|value| bf16::from_f32(*value).to_ne_bytes()).collect(),
        };
        write(self.address, &bytes)
    }
}

fn write(address: usize, bytes: &[u8]) -> Status {
    // SAFETY: It runs only while all the bytes are mapped.
    memory::access(address, bytes.len(), || unsafe { (address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) })
}

pub(crate) struct Call {
    pub(crate) stream: usize,
    pub(crate) algorithm: c_int,
    pub(crate) inputs: Vec<Operand>,
    pub(crate) output: Operand,
    /// Its address and the bytes that the algorithm needs, all of which it overwrites.
    pub(crate) workspace: (usize, usize),
}

impl Call {
    /// Refuses with `bad_value` a pointer that is not aligned or not to the device's memory, and with `failed` an
    /// algorithm that is planted to fail.
    ///
    /// `STAND_IN_PLANT` lists faults by algorithm, as in `0:overrun,2:wrong`.
    pub(crate) fn enqueue(
        self,
        [bad_value, failed]: [c_int; 2],
        compute: impl FnOnce(&[Vec<f32>]) -> Vec<f32> + Send + 'static,
    ) -> Status {
        let Self { stream, algorithm, inputs, output, workspace: (scratch, scratch_bytes) } = self;
        let ranges =
            inputs.iter().chain([&output]).map(|it| (it.address, it.bytes())).chain([(scratch, scratch_bytes)]);
        require(
            { ranges }.all(|(start, bytes)| bytes == 0 || (start % 256 == 0 && memory::is_on_device(start, bytes))),
            bad_value,
        )?;
        let planted = std::env::var("STAND_IN_PLANT").unwrap_or_default();
        let fault =
            planted.split(',').find_map(|plant| plant.strip_prefix(&format!("{algorithm}:"))).unwrap_or("").to_owned();
        require(fault != "fail", failed)?;
        let queued = streams::enqueue_checked(stream, move || {
            write(scratch, &vec![0xa5; scratch_bytes])?;
            let mut values = compute(&inputs.iter().map(|input| input.read()).collect::<Result<Vec<_>, _>>()?);
            values[output.count / 2] += if fault == "wrong" { 1000.0 } else { 0.0 };
            output.write(&values)?;
            match fault.as_str() {
                "overrun" => write(output.address + output.bytes(), &[0]),
                "underrun" => write(output.address - 1, &[0]),
                "scratch-overrun" => write(scratch + scratch_bytes, &[0]),
                _ => Ok(()),
            }
        });
        queued.map_err(|_| failed)
    }
}
