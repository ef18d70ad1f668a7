//! The GPUs that Highwater knows by name. A new card is one more entry in [`CARDS`].
//!
//! `docs/cards.md` gives the source of each figure.
#![allow(missing_docs)]

const KIB: u32 = 1 << 10;
const MIB: u64 = 1 << 20;

/// An allowance for the buffers that NCCL allocates on each card of a job, outside the framework.
pub const NCCL_BYTES: u64 = 512 * MIB;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Card {
    /// What `--gpu` calls it.
    pub key: &'static str,
    /// What a sentence calls it.
    pub title: &'static str,
    /// What CUDA calls it. Some programs look for a word in this.
    pub device_name: &'static str,
    /// The total that CUDA reports, which is less than the advertised size.
    pub usable_mib: u64,
    /// It is `None` for a card that a dry run cannot imitate.
    pub cuda: Option<CudaTraits>,
    pub multiprocessors: u32,
    /// The last cache before memory. On an MI300X that is the Infinity Cache.
    pub l2_cache_mib: u32,
    pub peak: PeakTeraflops,
    pub gigabytes_per_second: u32,
}

/// What a dry run needs to imitate a card.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CudaTraits {
    /// An allowance for the CUDA context and the kernels that are loaded into it.
    pub context_mib: u64,
    pub architecture: Architecture,
}

/// A compute capability, with the limits of one multiprocessor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Architecture {
    pub major: u32,
    pub minor: u32,
    pub threads: u32,
    pub blocks: u32,
    pub shared_bytes: u32,
}

/// The peak rates of dense matrix products that accumulate in fp32. A type without hardware support has none.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PeakTeraflops {
    pub fp32: f64,
    pub tf32: Option<f64>,
    pub fp16: f64,
    pub bf16: Option<f64>,
    pub fp8: Option<f64>,
}

const TURING: Architecture = Architecture { major: 7, minor: 5, threads: 1024, blocks: 16, shared_bytes: 64 * KIB };
const AMPERE_GA100: Architecture =
    Architecture { major: 8, minor: 0, threads: 2048, blocks: 32, shared_bytes: 164 * KIB };
const AMPERE_GA10X: Architecture =
    Architecture { major: 8, minor: 6, threads: 1536, blocks: 16, shared_bytes: 100 * KIB };
const ADA: Architecture = Architecture { major: 8, minor: 9, threads: 1536, blocks: 24, shared_bytes: 100 * KIB };
const HOPPER: Architecture = Architecture { major: 9, minor: 0, threads: 2048, blocks: 32, shared_bytes: 228 * KIB };
const BLACKWELL_GB100: Architecture =
    Architecture { major: 10, minor: 0, threads: 2048, blocks: 32, shared_bytes: 228 * KIB };
const BLACKWELL_GB20X: Architecture =
    Architecture { major: 12, minor: 0, threads: 1536, blocks: 24, shared_bytes: 100 * KIB };

pub const CARDS: &[Card] = &[
    Card {
        key: "t4",
        title: "a T4",
        device_name: "Tesla T4",
        usable_mib: 14_909,
        cuda: Some(CudaTraits { context_mib: 128, architecture: TURING }),
        multiprocessors: 40,
        l2_cache_mib: 4,
        peak: PeakTeraflops { fp32: 8.1, tf32: None, fp16: 65.0, bf16: None, fp8: None },
        gigabytes_per_second: 320,
    },
    Card {
        key: "l4",
        title: "an L4",
        device_name: "NVIDIA L4",
        usable_mib: 22_559,
        cuda: Some(CudaTraits { context_mib: 256, architecture: ADA }),
        multiprocessors: 58,
        l2_cache_mib: 48,
        peak: PeakTeraflops { fp32: 30.3, tf32: Some(60.0), fp16: 121.0, bf16: Some(121.0), fp8: Some(242.5) },
        gigabytes_per_second: 300,
    },
    Card {
        key: "a10g",
        title: "an A10G",
        device_name: "NVIDIA A10G",
        usable_mib: 22_508,
        cuda: Some(CudaTraits { context_mib: 304, architecture: AMPERE_GA10X }),
        multiprocessors: 80,
        l2_cache_mib: 6,
        peak: PeakTeraflops { fp32: 35.0, tf32: Some(35.0), fp16: 70.0, bf16: Some(70.0), fp8: None },
        gigabytes_per_second: 600,
    },
    Card {
        key: "rtx3090",
        title: "an RTX 3090",
        device_name: "NVIDIA GeForce RTX 3090",
        usable_mib: 24_125,
        cuda: Some(CudaTraits { context_mib: 320, architecture: AMPERE_GA10X }),
        multiprocessors: 82,
        l2_cache_mib: 6,
        peak: PeakTeraflops { fp32: 35.6, tf32: Some(35.6), fp16: 71.0, bf16: Some(71.0), fp8: None },
        gigabytes_per_second: 936,
    },
    Card {
        key: "rtx4090",
        title: "an RTX 4090",
        device_name: "NVIDIA GeForce RTX 4090",
        usable_mib: 24_084,
        cuda: Some(CudaTraits { context_mib: 496, architecture: ADA }),
        multiprocessors: 128,
        l2_cache_mib: 72,
        peak: PeakTeraflops { fp32: 82.6, tf32: Some(82.6), fp16: 165.2, bf16: Some(165.2), fp8: Some(330.3) },
        gigabytes_per_second: 1008,
    },
    Card {
        key: "rtx5090",
        title: "an RTX 5090",
        device_name: "NVIDIA GeForce RTX 5090",
        usable_mib: 32_113,
        cuda: Some(CudaTraits { context_mib: 592, architecture: BLACKWELL_GB20X }),
        multiprocessors: 170,
        l2_cache_mib: 96,
        peak: PeakTeraflops { fp32: 104.8, tf32: Some(104.8), fp16: 209.5, bf16: Some(209.5), fp8: Some(419.0) },
        gigabytes_per_second: 1792,
    },
    Card {
        key: "l40s",
        title: "an L40S",
        device_name: "NVIDIA L40S",
        usable_mib: 45_466,
        cuda: Some(CudaTraits { context_mib: 512, architecture: ADA }),
        multiprocessors: 142,
        l2_cache_mib: 96,
        peak: PeakTeraflops { fp32: 91.6, tf32: Some(183.0), fp16: 362.0, bf16: Some(362.0), fp8: Some(733.0) },
        gigabytes_per_second: 864,
    },
    Card {
        key: "a100-40gb",
        title: "an A100 40GB",
        device_name: "NVIDIA A100-SXM4-40GB",
        usable_mib: 40_325,
        cuda: Some(CudaTraits { context_mib: 512, architecture: AMPERE_GA100 }),
        multiprocessors: 108,
        l2_cache_mib: 40,
        peak: PeakTeraflops { fp32: 19.5, tf32: Some(156.0), fp16: 312.0, bf16: Some(312.0), fp8: None },
        gigabytes_per_second: 1555,
    },
    Card {
        key: "a100-80gb",
        title: "an A100 80GB",
        device_name: "NVIDIA A100-SXM4-80GB",
        usable_mib: 81_039,
        cuda: Some(CudaTraits { context_mib: 512, architecture: AMPERE_GA100 }),
        multiprocessors: 108,
        l2_cache_mib: 40,
        peak: PeakTeraflops { fp32: 19.5, tf32: Some(156.0), fp16: 312.0, bf16: Some(312.0), fp8: None },
        gigabytes_per_second: 2039,
    },
    Card {
        key: "h100",
        title: "an H100",
        device_name: "NVIDIA H100 80GB HBM3",
        usable_mib: 81_008,
        cuda: Some(CudaTraits { context_mib: 688, architecture: HOPPER }),
        multiprocessors: 132,
        l2_cache_mib: 50,
        peak: PeakTeraflops { fp32: 67.0, tf32: Some(494.7), fp16: 989.4, bf16: Some(989.4), fp8: Some(1978.9) },
        gigabytes_per_second: 3350,
    },
    Card {
        key: "h200",
        title: "an H200",
        device_name: "NVIDIA H200",
        usable_mib: 143_073,
        cuda: Some(CudaTraits { context_mib: 672, architecture: HOPPER }),
        multiprocessors: 132,
        l2_cache_mib: 60,
        peak: PeakTeraflops { fp32: 67.0, tf32: Some(494.7), fp16: 989.4, bf16: Some(989.4), fp8: Some(1978.9) },
        gigabytes_per_second: 4800,
    },
    Card {
        key: "b200",
        title: "a B200",
        device_name: "NVIDIA B200",
        usable_mib: 182_630,
        cuda: Some(CudaTraits { context_mib: 768, architecture: BLACKWELL_GB100 }),
        multiprocessors: 148,
        l2_cache_mib: 126,
        peak: PeakTeraflops { fp32: 75.0, tf32: Some(1125.0), fp16: 2250.0, bf16: Some(2250.0), fp8: Some(4500.0) },
        gigabytes_per_second: 7700,
    },
    Card {
        key: "v100",
        title: "a V100",
        device_name: "Tesla V100-SXM2-32GB",
        usable_mib: 32_501,
        cuda: None,
        multiprocessors: 80,
        l2_cache_mib: 6,
        peak: PeakTeraflops { fp32: 15.7, tf32: None, fp16: 125.0, bf16: None, fp8: None },
        gigabytes_per_second: 900,
    },
    // A program sees each of an MI250's two dies as a GPU, so these are the figures of one.
    Card {
        key: "mi250",
        title: "an MI250",
        device_name: "AMD Instinct MI250",
        usable_mib: 65_520,
        cuda: None,
        multiprocessors: 104,
        l2_cache_mib: 8,
        peak: PeakTeraflops { fp32: 45.3, tf32: None, fp16: 181.0, bf16: Some(181.0), fp8: None },
        gigabytes_per_second: 1638,
    },
    Card {
        key: "mi300x",
        title: "an MI300X",
        device_name: "AMD Instinct MI300X",
        usable_mib: 196_592,
        cuda: None,
        multiprocessors: 304,
        l2_cache_mib: 256,
        peak: PeakTeraflops { fp32: 163.4, tf32: Some(653.7), fp16: 1307.4, bf16: Some(1307.4), fp8: Some(2614.9) },
        gigabytes_per_second: 5300,
    },
];

/// Cards that are sold under another name with the same rates.
const OTHER_NAMES: [(&str, &str); 3] = [("a800", "a100"), ("h800", "h100"), ("mi210", "mi250")];

/// What some of AMD's drivers call every card.
const NAMELESS_AMD_CARDS: [&str; 2] = ["", "AMD Radeon Graphics"];

/// The total that a driver reports varies by less than one part in this many.
const SIZE_TOLERANCE_PARTS: u64 = 20;

/// A name that is not of a card that would do.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum UnknownCard {
    #[error("Highwater does not know this card. It knows {}", keys(CARDS.iter()))]
    NotInTable,
    #[error(
        "a dry run cannot imitate this card. It can imitate {}. For another size, add --capacity to the nearest one",
        keys(Card::for_dry_runs())
    )]
    NotImitated,
}

fn keys<'a>(cards: impl Iterator<Item = &'a Card>) -> String {
    cards.map(|card| card.key).collect::<Vec<_>>().join(", ")
}

/// No rate is NaN.
impl Eq for Card {}

impl Card {
    /// Case, spaces and punctuation do not matter, so `RTX 4090` and `A100_80GB` are found too.
    pub fn named(name: &str) -> Result<&'static Self, UnknownCard> {
        let simplify = |text: &str| text.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "");
        CARDS.iter().find(|card| simplify(card.key) == simplify(name)).ok_or(UnknownCard::NotInTable)
    }

    pub fn for_dry_runs() -> impl Iterator<Item = &'static Self> {
        CARDS.iter().filter(|card| card.cuda.is_some())
    }

    pub fn named_for_dry_run(name: &str) -> Result<&'static Self, UnknownCard> {
        match Self::named(name) {
            Ok(card) if card.cuda.is_some() => Ok(card),
            _ => Err(UnknownCard::NotImitated),
        }
    }

    /// The card that a driver describes like this. A model with fewer multiprocessors or more memory, such as an H100
    /// for PCIe, has other rates and is not taken for its namesake.
    pub fn described_as(name: &str, multiprocessors: Option<u32>, memory_bytes: Option<u64>) -> Option<&'static Self> {
        if let Some(card) = CARDS.iter().find(|card| card.device_name == name)
            && multiprocessors.is_none_or(|count| count == card.multiprocessors)
        {
            return Some(card);
        }
        let is_nameless = NAMELESS_AMD_CARDS.contains(&name) && memory_bytes.is_some();
        CARDS.iter().find(|card| {
            let largest_bytes = card.usable_bytes() + card.usable_bytes() / SIZE_TOLERANCE_PARTS;
            let has_name = if is_nameless { card.device_name.starts_with("AMD") } else { card.is_model_in(name) };
            has_name && multiprocessors == Some(card.multiprocessors) && memory_bytes <= Some(largest_bytes)
        })
    }

    fn is_model_in(&self, name: &str) -> bool {
        let model = self.key.split('-').next().unwrap_or(self.key);
        let name = name.to_lowercase().replace("rtx ", "rtx");
        let mut words = name.split(|character: char| !character.is_alphanumeric());
        words.any(|word| word == model || OTHER_NAMES.contains(&(word, model)))
    }

    pub fn usable_bytes(&self) -> u64 {
        self.usable_mib * MIB
    }

    pub fn context_bytes(&self) -> u64 {
        self.cuda.map_or(0, |cuda| cuda.context_mib * MIB)
    }

    pub fn cache_bytes(&self) -> u64 {
        u64::from(self.l2_cache_mib) * MIB
    }

    pub fn bytes_per_second(&self) -> u64 {
        u64::from(self.gigabytes_per_second) * 1_000_000_000
    }
}
