//! Ops whose every element follows from the same element of each input.

use super::program::Builder;
use super::{Definition, Role};
use crate::exec::data::Element;
use crate::exec::kernel::Scalar;
use crate::exec::view::View;

const HASH_VALUES: f64 = (1 << 24) as f64;

pub(super) fn define(name: &str) -> Option<Definition> {
    macro_rules! plain {
        ($scalar:ident, $arity:literal) => {
            |b| apply::<$arity>(b, Scalar::$scalar, |inputs| inputs.to_vec())
        };
    }
    let (any, floats) = (Definition::new, Definition::on_floats);
    Some(match name {
        "Neg" => any(plain!(Neg, 1)),
        "Abs" => any(plain!(Abs, 1)),
        "IsNaN" => floats(plain!(IsNan, 1)),
        "Floor" => floats(plain!(Floor, 1)),
        "Ceil" => floats(plain!(Ceil, 1)),
        "Sqrt" => floats(plain!(Sqrt, 1)),
        "Exp" => floats(plain!(Exp, 1)),
        "Log" => floats(plain!(Log, 1)),
        "Sin" => floats(plain!(Sin, 1)),
        "Cos" => floats(plain!(Cos, 1)),
        "Tanh" => floats(plain!(Tanh, 1)),
        "Sigmoid" => floats(plain!(Sigmoid, 1)),
        "Erf" => floats(plain!(Erf, 1)),
        "Add" => any(plain!(Add, 2)),
        // Storing a boolean asks only whether the result is 0.
        "Sub" | "Xor" => any(plain!(Sub, 2)),
        "Mul" => any(plain!(Mul, 2)),
        "Div" => any(plain!(Div, 2)),
        "Pow" => any(plain!(Pow, 2)),
        "Equal" => any(plain!(Equal, 2)),
        "Less" => any(plain!(Less, 2)),
        "LessOrEqual" => any(plain!(LessOrEqual, 2)),
        "Where" => any(plain!(Where, 3)),
        "Greater" => any(|b| apply(b, Scalar::Less, |[a, b]| vec![b, a])),
        "GreaterOrEqual" => any(|b| apply(b, Scalar::LessOrEqual, |[a, b]| vec![b, a])),
        "Relu" => any(|b| apply(b, Scalar::Max, |[x]| vec![x, View::integer(0)])),
        "Not" => any(|b| apply(b, Scalar::Equal, |[x]| vec![x, View::integer(0)])),
        "Reciprocal" => floats(|b| apply(b, Scalar::Div, |[x]| vec![View::float(1.0), x])),
        "Sum" => any(|b| fold(b, Scalar::Add)),
        "Min" | "And" => any(|b| fold(b, Scalar::Min)),
        "Max" | "Or" => any(|b| fold(b, Scalar::Max)),
        "Gelu" => floats(gelu),
        "Clip" => any(clip),
        "Cast" | "CastLike" => any(cast),
        "Trilu" => any(triangle).steered_from(1),
        "Dropout" => floats(dropout).steered_from(1),
        _ => return None,
    })
}

pub(super) fn gives_bool(name: &str) -> bool {
    matches!(name, "IsNaN" | "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual")
}

fn apply<const N: usize>(b: &mut Builder, scalar: Scalar, arrange: fn([View; N]) -> Vec<View>) -> Option<()> {
    let inputs = arrange(b.all_inputs()?.try_into().ok()?);
    let output = b.output(Role::OutputInPlace(N))?;
    b.map(scalar, &output, &Vec::from_iter(&inputs))
}

/// Any number of inputs. The later ones are read after the output is first written, so it may not replace them.
fn fold(b: &mut Builder, scalar: Scalar) -> Option<()> {
    let inputs = b.all_inputs()?;
    let [first, second, rest @ ..] = inputs.as_slice() else { return b.output(Role::Alias).map(drop) };
    let output = b.output(Role::OutputInPlace(2))?;
    b.map(scalar, &output, &[first, second])?;
    rest.iter().try_for_each(|next| b.map(scalar, &output, &[&output, next]))
}

fn gelu(b: &mut Builder) -> Option<()> {
    let is_approximate = b.op.attribute("approximate").is_some_and(|how| how.s == b"tanh");
    apply::<1>(b, if is_approximate { Scalar::GeluByTanh } else { Scalar::Gelu }, |inputs| inputs.to_vec())
}

fn clip(b: &mut Builder) -> Option<()> {
    let input = b.input(0)?;
    let limit = |position, name, float, integer| match input.element() {
        _ if b.input(position).is_some() => b.input(position)?.reshaped(&[]),
        Some(Element::F32) => Some(View::float(b.op.float(name, float))),
        _ => Some(View::integer(integer)),
    };
    let (low, high) = (limit(1, "min", f32::MIN, i64::MIN)?, limit(2, "max", f32::MAX, i64::MAX)?);
    let output = b.output(Role::OutputInPlace(1))?;
    b.map(Scalar::Clip, &output, &[&input, &low, &high])
}

fn cast(b: &mut Builder) -> Option<()> {
    b.output(Role::Alias).map(drop).or_else(|| {
        let output = b.output(Role::Output)?;
        b.copy(&output, &b.input(0)?)
    })
}

fn triangle(b: &mut Builder) -> Option<()> {
    let (input, output) = (b.input(0)?, b.output(Role::OutputInPlace(1))?);
    let &[.., rows, columns] = input.dims() else { return None };
    let diagonal = b.host_integer(1, 0)?.clamp(-rows, columns);
    let side = if b.op.int("upper", 1) != 0 { 1 } else { -1 };
    let distance = View::positions(-side * diagonal, &[rows, columns], &[-side, side]);
    b.map(Scalar::UnlessNegative, &output, &[&input, &distance])
}

fn dropout(b: &mut Builder) -> Option<()> {
    let (input, ratio) = (b.input(0)?, b.host_float(1).unwrap_or(0.5));
    if b.host_integer(2, 0)? == 0 || ratio == 0.0 {
        b.output(Role::Alias)?;
        return b.output(Role::Output).map_or(Some(()), |mask| b.copy(&mask, &View::integer(1)));
    }
    let output = b.output(Role::OutputInPlace(1)).filter(|_| (0.0..1.0).contains(&ratio))?;
    let mask = b.output(Role::Output).or_else(|| b.temporary(Element::Bool, input.dims()))?;
    let noise = b.temporary(Element::I32, input.dims())?;
    b.map(Scalar::Hash, &noise, &[&View::indices(input.dims()), &View::integer(b.op.int("seed", 0))])?;
    b.map(Scalar::LessOrEqual, &mask, &[&View::integer((f64::from(ratio) * HASH_VALUES) as i64), &noise])?;
    b.map(Scalar::Where, &output, &[&mask, &input, &View::float(0.0)])?;
    b.map(Scalar::Mul, &output, &[&output, &View::float(1.0 / (1.0 - ratio))])
}
