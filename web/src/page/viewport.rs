//! Which part of a large picture is on the screen.

type Point = [f32; 2];

/// Below this the labels cannot be read, so the view scrolls instead of shrinking.
const READABLE_SCALE: f32 = 0.75;
const MARGIN: f32 = 20.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Viewport {
    /// Where the picture's origin is, in screen pixels.
    offset: Point,
    scale: f32,
}

impl Viewport {
    pub(super) const START: Self = Self { offset: [0.0; 2], scale: 1.0 };

    /// Shows all of a rectangle, centred.
    pub(super) fn fitting(corner: Point, size: Point, screen: Point) -> Self {
        Self::showing(corner, size, screen, 0.0)
    }

    /// Shows as much of a rectangle as stays readable, from its top.
    pub(super) fn reading(corner: Point, size: Point, screen: Point) -> Self {
        Self::showing(corner, size, screen, READABLE_SCALE)
    }

    fn showing(corner: Point, size: Point, screen: Point, least_scale: f32) -> Self {
        let fits = |axis: usize| (screen[axis] - 2.0 * MARGIN).max(1.0) / size[axis].max(1.0);
        let scale = fits(0).min(fits(1)).clamp(least_scale, 1.0);
        let spare = |axis: usize| (screen[axis] - size[axis] * scale) / 2.0;
        Self { offset: [spare(0) - corner[0] * scale, spare(1).max(MARGIN) - corner[1] * scale], scale }
    }

    pub(super) fn pan(&mut self, by: Point) {
        self.offset = [self.offset[0] + by[0], self.offset[1] + by[1]];
    }

    /// Keeps what is under `at` where it is.
    pub(super) fn zoom(&mut self, factor: f32, at: Point) {
        let scale = (self.scale * factor).clamp(0.02, 3.0);
        self.offset = [0, 1].map(|axis| at[axis] - (at[axis] - self.offset[axis]) * scale / self.scale);
        self.scale = scale;
    }

    pub(super) fn transform(self) -> String {
        format!("translate({} {}) scale({})", self.offset[0], self.offset[1], self.scale)
    }
}
