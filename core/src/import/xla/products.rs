//! The FLOPs of XLA's matrix products, convolutions and attention, whether XLA computes them or calls a library.

use crate::recording::{Category, Operand, ProductSize};
use highwater_proto::xla::{DotDimensions, Instruction, window};

/// A window that takes more steps than this to count is no real one.
const MAX_WINDOW_STEPS: i128 = 1 << 16;

/// The arithmetic of one product.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub(super) flops: u64,
    pub(super) size: Option<ProductSize>,
    pub(super) is_causal: bool,
}

/// An instruction with the arrays that it reads and writes.
pub(super) struct Call<'a> {
    pub(super) instruction: &'a Instruction,
    pub(super) inputs: Vec<Operand>,
    pub(super) outputs: Vec<Operand>,
}

impl Call<'_> {
    /// Returns `None` if the instruction is no product, or does not tell its sizes.
    pub(super) fn product(&self, category: Category) -> Option<Product> {
        let config = String::from_utf8_lossy(&self.instruction.backend_config);
        if let Some(dimensions) = &self.instruction.dot_dimension_numbers {
            return self.dot(dimensions);
        }
        if self.instruction.convolution_dimension_numbers.is_some() {
            return Some(Product { flops: self.convolution_flops()?, size: None, is_causal: false });
        }
        match category {
            Category::Matmul => self.dot(&DotDimensions {
                lhs_contracting_dimensions: listed(&config, "\"lhs_contracting_dimensions\"")?,
                lhs_batch_dimensions: listed(&config, "\"lhs_batch_dimensions\"").unwrap_or_default(),
            }),
            Category::Attention => self.attention(&config),
            _ => None,
        }
    }

    fn target_has(&self, word: &str) -> bool {
        String::from_utf8_lossy(&self.instruction.custom_call_target).to_lowercase().contains(word)
    }

    fn dot(&self, dimensions: &DotDimensions) -> Option<Product> {
        let left = self.inputs.first()?;
        let depth = size_along(left, &dimensions.lhs_contracting_dimensions)?;
        let batch = size_along(left, &dimensions.lhs_batch_dimensions)?;
        let results = element_count(self.outputs.first()?)?;
        let rows = element_count(left)?.checked_div(depth.checked_mul(batch)?)?;
        let columns = results.checked_div(rows.checked_mul(batch)?)?;
        let flops = results.checked_mul(depth)?.checked_mul(2)?;
        Some(Product { flops, size: Some(ProductSize { rows, columns, depth }), is_causal: false })
    }

    /// As in XLA's own count, the products with padding are left out.
    fn convolution_flops(&self) -> Option<u64> {
        let dimensions = self.instruction.convolution_dimension_numbers.as_ref()?;
        let [first, second, ..] = &self.inputs[..] else { return None };
        let result = self.outputs.first()?;
        // cuDNN's gradients are described by the forward convolution.
        let [input, kernel, output] = if self.target_has("backwardinput") {
            [result, second, first]
        } else if self.target_has("backwardfilter") {
            [first, result, second]
        } else {
            [first, second, result]
        };

        let mut count = size_along(output, &[dimensions.output_batch_dimension, dimensions.output_feature_dimension])?
            .checked_mul(size_along(kernel, &[dimensions.kernel_input_feature_dimension])?)?;
        for (axis, window) in self.instruction.window.iter().flat_map(|window| &window.dimensions).enumerate() {
            let input_size = size_along(input, &[*dimensions.input_spatial_dimensions.get(axis)?])?;
            let output_size = size_along(output, &[*dimensions.output_spatial_dimensions.get(axis)?])?;
            count = count.checked_mul(taps_on_input(window, input_size.into(), output_size.into())?)?;
        }
        count.checked_mul(2)
    }

    /// cuDNN gives the shape of the scores, and Transformer Engine gives their sizes one by one.
    fn attention(&self, config: &str) -> Option<Product> {
        let head_size = self.inputs.first()?.shape.dims().last()??;
        let mut is_causal = config.contains("CAUSAL");
        let score_sizes = if let Some((_, shape)) = config.split_once("\"intermediate_tensor_shape\"") {
            listed(shape, "\"dimensions\"")?
        } else {
            is_causal = attribute(config, "mask_type")? >= FIRST_CAUSAL_MASK;
            let names = ["input_batch", "attn_heads", "q_max_seqlen", "kv_max_seqlen"];
            names.iter().map(|name| attribute(config, name)).collect::<Option<_>>()?
        };
        // A sliding window skips a share of the work that the shapes do not tell.
        if ["window_size_left", "\"sliding_window_length\""].iter().any(|name| attribute(config, name) > Some(0)) {
            return None;
        }
        let products = if self.target_has("backward") { BACKWARD_PRODUCTS } else { FORWARD_PRODUCTS };
        let mut flops = head_size.checked_mul(2 * products)?;
        for size in score_sizes {
            flops = flops.checked_mul(size.try_into().ok()?)?;
        }
        Some(Product { flops, size: None, is_causal })
    }
}

/// Transformer Engine numbers its causal masks from this on.
const FIRST_CAUSAL_MASK: i64 = 2;
const FORWARD_PRODUCTS: u64 = 2;
/// The backward pass computes the scores again, and four gradients.
const BACKWARD_PRODUCTS: u64 = 5;

pub(super) fn element_count(operand: &Operand) -> Option<u64> {
    operand.shape.dims().try_fold(1, |count: u64, size| count.checked_mul(size?))
}

fn size_along(operand: &Operand, axes: &[i64]) -> Option<u64> {
    axes.iter().try_fold(1, |count: u64, axis| count.checked_mul(operand.shape.dims().nth((*axis).try_into().ok()?)??))
}

/// Along one axis, how many pairs of an output and a tap of the window meet an element of the input.
fn taps_on_input(window: &window::Dimension, input_size: i128, output_size: i128) -> Option<u64> {
    let size = i128::from(window.size);
    let stride = i128::from(window.stride.max(1));
    let spacing = i128::from(window.base_dilation.max(1));
    // This is how a TPU writes the batch of a matrix product, in which each output meets one element.
    if [input_size, output_size, spacing] == [size; 3] && stride == (size - 1).max(1) && window.padding_low == 0 {
        return size.try_into().ok();
    }
    if size * spacing > MAX_WINDOW_STEPS {
        return None;
    }

    // Outputs that are `spacing` apart either all meet elements or all meet the holes between them.
    let mut count = 0;
    for tap in 0..size {
        let offset = tap * i128::from(window.window_dilation.max(1)) - i128::from(window.padding_low);
        let first = (stride - 1 - offset).div_euclid(stride).max(0);
        let last = ((input_size - 1) * spacing - offset).div_euclid(stride).min(output_size - 1);
        for output in first..=last.min(first + spacing - 1) {
            if (output * stride + offset) % spacing == 0 {
                count += (last - output) / spacing + 1;
            }
        }
    }
    count.try_into().ok()
}

/// The list after a key in a library call's settings, which are JSON with numbers in quotes.
fn listed(config: &str, key: &str) -> Option<Vec<i64>> {
    let (_, rest) = config.split_once(key)?;
    let (list, _) = rest.split_once('[')?.1.split_once(']')?;
    let numbers = list.split([',', '"', ' ']).filter(|number| !number.is_empty());
    numbers.map(|number| number.parse().ok()).collect()
}

/// The number after a key, as in `{attn_heads = 16 : i64}` or in JSON.
fn attribute(config: &str, key: &str) -> Option<i64> {
    let (_, rest) = config.split_once(key)?;
    rest.trim_start_matches([' ', '=', ':', '"']).split([' ', ',', '"', '}']).next()?.parse().ok()
}
