//! Strided views of an op's buffers.
//!
//! A view starts as a whole tensor, and each change to it is checked. So no view reaches outside its buffer, whatever a
//! model says, and the kernels rely on that.

use super::data::Element;

/// One of an op's buffers: its inputs, then those that it makes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot(pub(super) usize);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Source {
    Buffer(Slot, Element),
    /// Each element is its own offset.
    Position,
    Float(f32),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct View {
    source: Source,
    offset: i64,
    dims: Vec<i64>,
    strides: Vec<i64>,
}

fn dense_strides(dims: &[i64]) -> Vec<i64> {
    (0..dims.len()).map(|at| dims[at + 1..].iter().product()).collect()
}

impl View {
    pub(super) fn whole(slot: Slot, element: Element, dims: &[i64]) -> Self {
        Self { source: Source::Buffer(slot, element), offset: 0, dims: dims.to_vec(), strides: dense_strides(dims) }
    }

    pub(super) fn float(value: f32) -> Self {
        Self { source: Source::Float(value), ..Self::integer(0) }
    }

    pub(super) fn integer(value: i64) -> Self {
        Self::positions(value, &[], &[])
    }

    pub(super) fn positions(first: i64, dims: &[i64], steps: &[i64]) -> Self {
        Self { source: Source::Position, offset: first, dims: dims.to_vec(), strides: steps.to_vec() }
    }

    /// Each element's own index in a dense tensor of this shape.
    pub(super) fn indices(dims: &[i64]) -> Self {
        Self::positions(0, dims, &dense_strides(dims))
    }

    pub(super) fn source(&self) -> Source {
        self.source
    }

    pub(super) fn element(&self) -> Option<Element> {
        match self.source {
            Source::Buffer(_, element) => Some(element),
            Source::Float(_) => Some(Element::F32),
            Source::Position => None,
        }
    }

    pub(super) fn offset(&self) -> i64 {
        self.offset
    }

    pub(super) fn dims(&self) -> &[i64] {
        &self.dims
    }

    pub(super) fn strides(&self) -> &[i64] {
        &self.strides
    }

    pub(super) fn count(&self) -> usize {
        self.dims.iter().product::<i64>() as usize
    }

    /// The offset of the element with this index, counted in row-major order.
    #[inline]
    pub(super) fn locate(&self, mut index: usize) -> i64 {
        let mut offset = self.offset;
        for (dim, stride) in self.dims.iter().zip(&self.strides).skip(1).rev() {
            offset = offset.wrapping_add(((index % *dim as usize) as i64).wrapping_mul(*stride));
            index /= *dim as usize;
        }
        offset.wrapping_add((index as i64).wrapping_mul(self.strides.first().copied().unwrap_or(0)))
    }

    /// Only for a dense view.
    pub(super) fn reshaped(&self, dims: &[i64]) -> Option<Self> {
        let count = dims.iter().try_fold(1i64, |count, dim| count.checked_mul(*dim).filter(|_| *dim >= 0))?;
        (count as usize == self.count() && self.strides == dense_strides(&self.dims)).then(|| Self {
            dims: dims.to_vec(),
            strides: dense_strides(dims),
            ..*self
        })
    }

    /// As three dimensions: those before `axes`, those among them, and those after.
    pub(super) fn around(&self, axes: std::ops::Range<usize>) -> Option<Self> {
        let parts = [self.dims.get(..axes.start)?, self.dims.get(axes.clone())?, &self.dims[axes.end..]];
        self.reshaped(&parts.map(|part| part.iter().product()))
    }

    pub(super) fn broadcast(&self, dims: &[i64]) -> Option<Self> {
        let added = dims.len().checked_sub(self.dims.len())?;
        let stride = |(at, dim): (usize, &i64)| match at.checked_sub(added) {
            Some(own) if self.dims[own] == *dim => Some(self.strides[own]),
            Some(own) if self.dims[own] != 1 => None,
            _ => Some(0),
        };
        Some(Self {
            dims: dims.to_vec(),
            strides: dims.iter().enumerate().map(stride).collect::<Option<_>>()?,
            ..*self
        })
    }

    /// With `count` dimensions of size 1 inserted before dimension `at`.
    pub(super) fn unsqueezed(&self, at: usize, count: usize) -> Self {
        let mut view = self.clone();
        view.dims.splice(at..at, vec![1; count]);
        view.strides.splice(at..at, vec![0; count]);
        view
    }

    /// Without one dimension, at its first index. Only an empty view comes of an empty one.
    pub(super) fn without(&self, axis: usize) -> Option<Self> {
        let mut view = self.clone();
        (*self.dims.get(axis)? > 0 || self.dims.iter().filter(|dim| **dim == 0).count() > 1).then(|| {
            view.dims.remove(axis);
            view.strides.remove(axis);
            view
        })
    }

    pub(super) fn permuted(&self, order: &[usize]) -> Option<Self> {
        let pick = |values: &[i64]| order.iter().map(|from| values[*from]).collect();
        (order.len() == self.dims.len() && (0..order.len()).all(|axis| order.contains(&axis))).then(|| Self {
            dims: pick(&self.dims),
            strides: pick(&self.strides),
            ..*self
        })
    }

    /// `length` elements along one axis, from `start` and `step` apart.
    pub(super) fn narrowed(&self, axis: usize, start: i64, length: i64, step: i64) -> Option<Self> {
        let (mut view, inside) = (self.clone(), 0..*self.dims.get(axis)?);
        view.dims[axis] = length;
        if length != 0 {
            let last = start.checked_add((length - 1).checked_mul(step)?)?;
            (length > 0 && inside.contains(&start) && inside.contains(&last)).then_some(())?;
            view.offset = view.offset.wrapping_add(start.wrapping_mul(self.strides[axis]));
            view.strides[axis] *= if length > 1 { step } else { 1 };
        }
        Some(view)
    }

    /// Merges the dimensions that run on from one another in all the views, which have one shape. At least one is left.
    pub(super) fn collapse(views: &mut [Self]) {
        for view in views.iter_mut() {
            *view = view.unsqueezed(0, 1);
        }
        for at in (1..views[0].dims.len()).rev() {
            let (outer, inner) = (views[0].dims[at - 1], views[0].dims[at]);
            let runs_on = |view: &Self| view.strides[at].checked_mul(inner) == Some(view.strides[at - 1]);
            if outer == 1 || inner == 1 || views.iter().all(runs_on) {
                for view in views.iter_mut() {
                    view.dims.splice(at - 1..=at, [outer * inner]);
                    view.strides.remove(if inner == 1 { at } else { at - 1 });
                }
            }
        }
    }
}
