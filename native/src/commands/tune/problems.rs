//! A problem, from the command line.

use anyhow::{Context, Result, bail, ensure};
use highwater::exec::problem::{self, Axis, MatMul, Window, Work};

/// No device holds an operand with more elements, and below it no product of sizes overflows.
const MOST_ELEMENTS: u128 = 1 << 40;

#[derive(Clone)]
struct Sizes(Vec<usize>);

fn parse_sizes(text: &str) -> Result<Sizes, &'static str> {
    let sizes = text.split(['x', 'X', ',']).map(|size| size.trim().parse::<u32>().map(|size| size as usize));
    sizes.collect::<Result<_, _>>().map(Sizes).map_err(|_| "write whole numbers with x between them, as in 8x64x56x56")
}

fn check_size(what: &str, sizes: impl IntoIterator<Item = usize>) -> Result<()> {
    let count = sizes.into_iter().fold(1u128, |count, size| count.saturating_mul(size as u128));
    ensure!(count > 0, "{what} would be empty");
    ensure!(count <= MOST_ELEMENTS, "{what} would be larger than any device's memory");
    Ok(())
}

#[derive(clap::Args)]
pub(super) struct Convolution {
    /// Batch, channels, and one to three spatial sizes
    #[arg(long, value_name = "NxCxHxW", value_parser = parse_sizes)]
    input: Sizes,
    /// Their number, the channels that each sees, and the window. Fewer channels than the input's make groups
    #[arg(long, value_name = "KxCxRxS", value_parser = parse_sizes)]
    filters: Sizes,
    /// One number, or one for each spatial dimension
    #[arg(long, value_name = "N", value_parser = parse_sizes, default_value = "1")]
    stride: Sizes,
    /// At both ends
    #[arg(long, value_name = "N", value_parser = parse_sizes, default_value = "0")]
    padding: Sizes,
    /// The distance between a window's taps
    #[arg(long, value_name = "N", value_parser = parse_sizes, default_value = "1")]
    dilation: Sizes,
    /// What is computed
    #[arg(long, default_value = "forward")]
    kind: Kind,
    /// For fused: the factor of the convolution [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    scale: Option<f32>,
    /// For fused: the factor of the side input [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    side_scale: Option<f32>,
    /// For fused [default: relu]
    #[arg(long)]
    activation: Option<Activation>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    Forward,
    BackwardData,
    BackwardFilter,
    /// Forward, with a bias, a side input and an activation
    Fused,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Activation {
    Relu,
    None,
}

impl Convolution {
    pub(super) fn work(&self) -> Result<Work> {
        let ([batch, channels, sides @ ..], [filters, depth, kernel @ ..]) = (&self.input.0[..], &self.filters.0[..])
        else {
            bail!("--input and --filters each need at least three sizes");
        };
        ensure!(
            (1..=3).contains(&sides.len()) && sides.len() == kernel.len(),
            "--input and --filters need the same number of sizes, from 3 to 5"
        );
        check_size("the input", self.input.0.clone()).and(check_size("the filters", self.filters.0.clone()))?;
        let groups = channels / depth;
        ensure!(
            channels % depth == 0,
            "each filter sees {depth} channels, which does not divide the input's {channels}"
        );
        ensure!(filters % groups == 0, "{filters} filters cannot be shared among {groups} groups");

        let axis = |at: usize| {
            let setting = |flag, Sizes(values): &Sizes, least| match values.len() {
                count if count != 1 && count != sides.len() => bail!("{flag} needs one number, or {}", sides.len()),
                count => Some(values[at % count])
                    .filter(|value| *value >= least)
                    .with_context(|| format!("{flag} cannot be 0")),
            };
            let (stride, dilation) = (setting("--stride", &self.stride, 1)?, setting("--dilation", &self.dilation, 1)?);
            let (input, kernel, padding) = (sides[at], kernel[at], setting("--padding", &self.padding, 0)?);
            let room = (input + 2 * padding)
                .checked_sub((kernel - 1) * dilation + 1)
                .context("the window is larger than the padded input")?;
            Ok(Axis { input, output: room / stride + 1, kernel, stride, dilation, before: padding, after: padding })
        };
        let axes = (0..sides.len()).map(axis).collect::<Result<Vec<_>>>()?;
        check_size("the output", [*batch, *filters].into_iter().chain(axes.iter().map(|axis| axis.output)))?;
        let window = Window::new(&axes).context("there are too many dimensions")?;
        Ok(Work::Convolution(problem::Convolution {
            kind: self.kind()?,
            batch: *batch,
            channels: *channels,
            filters: *filters,
            groups,
            window,
        }))
    }

    fn kind(&self) -> Result<problem::Kind> {
        let is_plain = self.scale.or(self.side_scale).is_none() && self.activation.is_none();
        ensure!(
            is_plain || self.kind == Kind::Fused,
            "--scale, --side-scale and --activation apply only to --kind fused"
        );
        let (scale, side_scale) = (self.scale.unwrap_or(1.0), self.side_scale.unwrap_or(0.0));
        ensure!(scale.is_finite() && side_scale.is_finite(), "the scales must be finite");
        Ok(match self.kind {
            Kind::Forward => problem::Kind::Forward,
            Kind::BackwardData => problem::Kind::BackwardData,
            Kind::BackwardFilter => problem::Kind::BackwardFilter,
            Kind::Fused => {
                problem::Kind::Fused { scale, side_scale, has_relu: self.activation != Some(Activation::None) }
            }
        })
    }
}

#[derive(clap::Args)]
pub(super) struct Product {
    /// The rows of A and of the result
    #[arg(long, short, value_name = "N")]
    m: usize,
    /// The columns of A, and the rows of B
    #[arg(long, short, value_name = "N")]
    k: usize,
    /// The columns of B and of the result
    #[arg(long, short, value_name = "N")]
    n: usize,
    /// How many such products
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,
    /// A is stored transposed
    #[arg(long)]
    transpose_a: bool,
    /// B is stored transposed
    #[arg(long)]
    transpose_b: bool,
}

impl Product {
    pub(super) fn work(&self) -> Result<Work> {
        let Self { m: rows, k: inner, n: columns, batch, transpose_a, transpose_b } = *self;
        let matrices = [("A", rows, inner), ("B", inner, columns), ("the result", rows, columns)];
        matrices.into_iter().try_for_each(|(what, rows, columns)| check_size(what, [batch, rows, columns]))?;
        Ok(Work::MatMul(MatMul {
            batch,
            rows,
            inner,
            columns,
            is_transposed: [transpose_a, transpose_b],
            is_shared: [false; 2],
        }))
    }
}
