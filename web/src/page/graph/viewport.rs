//! Which part of a large picture is on the screen.

use crate::page::surface::Point;

/// Below this the labels cannot be read, so the view scrolls instead of shrinking.
const READABLE_SCALE: f64 = 0.75;
const MARGIN: f64 = 20.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Area {
    pub(super) corner: Point,
    pub(super) size: Point,
}

impl Area {
    pub(super) fn new(corner: [f32; 2], size: [f32; 2]) -> Self {
        Self { corner: corner.map(f64::from), size: size.map(f64::from) }
    }

    /// Where a scope's title stays while it opens and closes.
    pub(super) fn top_middle(self) -> Point {
        [self.corner[0] + self.size[0] / 2.0, self.corner[1]]
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Viewport {
    /// Where the picture's origin is, in screen pixels.
    offset: Point,
    scale: f64,
}

impl Viewport {
    pub(super) const START: Self = Self { offset: [0.0; 2], scale: 1.0 };

    /// Shows all of an area, centred.
    pub(super) fn fitting(area: Area, screen: Point) -> Self {
        Self::showing(area, screen, 0.0)
    }

    /// Shows as much of an area as stays readable, from its top.
    pub(super) fn reading(area: Area, screen: Point) -> Self {
        Self::showing(area, screen, READABLE_SCALE)
    }

    fn showing(Area { corner, size }: Area, screen: Point, least_scale: f64) -> Self {
        let fits = |axis: usize| (screen[axis] - 2.0 * MARGIN).max(1.0) / size[axis].max(1.0);
        let scale = fits(0).min(fits(1)).clamp(least_scale, 1.0);
        let spare = |axis: usize| (screen[axis] - size[axis] * scale) / 2.0;
        Self { offset: [spare(0) - corner[0] * scale, spare(1).max(MARGIN) - corner[1] * scale], scale }
    }

    pub(super) fn to_screen(self, point: Point) -> Point {
        [0, 1].map(|axis| self.offset[axis] + point[axis] * self.scale)
    }

    /// The part of the picture that the screen shows.
    pub(super) fn visible(self, screen: Point) -> Area {
        Area { corner: self.offset.map(|offset| -offset / self.scale), size: screen.map(|length| length / self.scale) }
    }

    pub(super) fn pin(&mut self, point: Point, on_screen: Point) {
        self.offset = [0, 1].map(|axis| on_screen[axis] - point[axis] * self.scale);
    }

    /// Moves as little as brings an area, or else its top, into sight at a readable size.
    pub(super) fn bring(&mut self, area: Area, screen: Point) {
        let readable = Self::reading(area, screen);
        let scale = self.scale.clamp(READABLE_SCALE, readable.scale.max(if readable.scale < 1.0 { 0.0 } else { 1.5 }));
        self.zoom(scale / self.scale, self.to_screen(area.top_middle()));
        for (axis, start) in self.to_screen(area.corner).into_iter().enumerate() {
            let spare = screen[axis] - MARGIN - area.size[axis] * self.scale;
            let wanted =
                if spare < MARGIN && axis == 0 { (spare + MARGIN) / 2.0 } else { start.min(spare).max(MARGIN) };
            self.offset[axis] += wanted - start;
        }
    }

    pub(super) fn pan(&mut self, by: Point) {
        self.offset = [self.offset[0] + by[0], self.offset[1] + by[1]];
    }

    /// Keeps what is under `at` where it is.
    pub(super) fn zoom(&mut self, factor: f64, at: Point) {
        let scale = (self.scale * factor).clamp(0.01, 3.0);
        self.offset = [0, 1].map(|axis| at[axis] - (at[axis] - self.offset[axis]) * scale / self.scale);
        self.scale = scale;
    }

    /// Whether labels are too small to be worth drawing.
    pub(super) fn is_far(self) -> bool {
        self.scale < 0.3
    }

    pub(super) fn transform(self) -> String {
        format!("translate({} {}) scale({})", self.offset[0], self.offset[1], self.scale)
    }
}
