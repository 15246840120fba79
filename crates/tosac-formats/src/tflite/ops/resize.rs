//! Resizing images. Where TOSA's RESIZE reads the same pixels with the same weights as the reference, it is
//! one operator; elsewhere the reference's positions become constant indices and weights.

use tosac_ir::{DType, Op, ResizeMode};
use tosac_legalize::Value;

use crate::tflite::context::Context;
use crate::tflite::{Result, ensure};

/// One spatial axis, before and after.
#[derive(Clone, Copy)]
struct Axis {
    from: usize,
    to: usize,
    align_corners: bool,
    half_pixel: bool,
}

/// Output `index` lies at `(index * step + offset) / unit` in the input.
#[derive(Clone, Copy)]
struct Grid {
    unit: i64,
    step: i64,
    offset: i64,
}

impl Grid {
    fn reduced(unit: i64, step: i64, offset: i64) -> Self {
        let gcd = |mut a: i64, mut b: i64| {
            while b != 0 {
                (a, b) = (b, a % b);
            }
            a
        };
        let divisor = gcd(gcd(unit, step), offset.abs());
        Self { unit: unit / divisor, step: step / divisor, offset: offset / divisor }
    }

    fn at(self, index: usize) -> i64 {
        index as i64 * self.step + self.offset
    }
}

impl Axis {
    /// The distance in the input between outputs, as a fraction.
    fn ratio(self) -> (i64, i64) {
        let ends = i64::from(self.align_corners && self.to > 1);
        (self.from as i64 - ends, self.to as i64 - ends)
    }

    fn float_ratio(self) -> f32 {
        self.ratio().0 as f32 / self.ratio().1 as f32
    }

    /// Where the float kernel interpolates.
    fn position(self, index: usize) -> f32 {
        let half = if self.half_pixel { 0.5 } else { 0.0 };
        (index as f32 + half) * self.float_ratio() - half
    }

    /// Where the integer kernel interpolates: in steps rounded to 10 fraction bits.
    fn fixed_grid(self) -> Grid {
        let (above, below) = self.ratio();
        let step = (1024 * above + below / 2) / below;
        Grid::reduced(1024, step, if self.half_pixel { step / 2 - 512 } else { 0 })
    }

    /// Whether the float kernel's positions are those of the integer one, with at most 7 fraction bits.
    /// Its arithmetic on 8-bit values is then exact.
    fn is_dyadic(self) -> bool {
        let grid = self.fixed_grid();
        let same = |index| f64::from(self.position(index)) == grid.at(index) as f64 / grid.unit as f64;
        grid.unit <= 128 && (0..self.to).all(same)
    }

    fn nearest(self, index: usize) -> i64 {
        let position = (index as f32 + if self.half_pixel { 0.5 } else { 0.0 }) * self.float_ratio();
        (if self.align_corners { position.round() } else { position.floor() } as i64)
            .min(self.from as i64 - 1)
    }

    /// A grid whose nearest pixels, with ties upwards, are the reference's.
    fn nearest_grid(self) -> Option<Grid> {
        let (above, below) = self.ratio();
        let offset = if self.half_pixel { above } else { 0 } - if self.align_corners { 0 } else { below };
        let grid = Grid::reduced(2 * below, 2 * above, offset);
        let nearest =
            |index| (2 * grid.at(index) + grid.unit).div_euclid(2 * grid.unit).clamp(0, self.from as i64 - 1);
        (grid.unit <= 2048 && (0..self.to).all(|index| nearest(index) == self.nearest(index))).then_some(grid)
    }
}

/// The longest side of a resized image.
const MAX_SIDE: usize = 1 << 20;

/// The input, its two axes and the output's shape.
fn read(cx: Context) -> Result<(Value, [Axis; 2], Vec<usize>)> {
    let x = cx.input(0)?;
    let [batch, height, width, channels] = x.extents("the input")?;
    let size = cx.shape_operand(1, "a size", |declared| declared.get(1..3).map(<[usize]>::to_vec))?;
    ensure!(
        size.len() == 2 && [height, width].iter().chain(&size).all(|side| (1..=MAX_SIDE).contains(side)),
        "it resizes {height}x{width} to {size:?}; expected two sides of 1 to {MAX_SIDE}"
    );
    let (align_corners, half_pixel) = (cx.flag("align_corners")?, cx.flag("half_pixel_centers")?);
    let axis = |from, to| Axis { from, to, align_corners, half_pixel };
    Ok((x, [axis(height, size[0]), axis(width, size[1])], vec![batch, size[0], size[1], channels]))
}

/// TOSA's RESIZE. It has no step of 0, so such an axis comes out with one pixel, for the caller to repeat.
fn resize_on(x: Value, mode: ResizeMode, axes: [Axis; 2], grids: [Grid; 2]) -> Result<Value> {
    let shape =
        |numbers: &[i64]| x.graph.value(x.graph.with_builder(|builder| builder.signed_shape(numbers)));
    let [rows, columns] = grids;
    let border = |grid: Grid, axis: Axis| grid.at(axis.to - 1) - (axis.from as i64 - 1) * grid.unit;
    let scale = shape(&[rows.unit, rows.step.max(1), columns.unit, columns.step.max(1)]);
    let borders = shape(&[border(rows, axes[0]), border(columns, axes[1])]);
    x.graph.op(Op::Resize { mode }, &[x, scale, shape(&[rows.offset, columns.offset]), borders])
}

pub fn nearest(cx: Context) -> Result<Value> {
    let (mut x, axes, shape) = read(cx)?;
    let is_kept = |axis: &Axis| (0..axis.to).map(|index| axis.nearest(index)).eq(0..axis.from as i64);
    if axes.iter().all(|axis| axis.from == 1 || is_kept(axis)) {
        return x.broadcast_to(&shape);
    }
    if let [Some(rows), Some(columns)] = axes.map(Axis::nearest_grid) {
        return resize_on(x, ResizeMode::Nearest, axes, [rows, columns])?.broadcast_to(&shape);
    }
    for (number, axis) in (1..).zip(axes) {
        x = x.take(number, cx.graph.generate(DType::I32, &[axis.to], |index| axis.nearest(index))?)?;
    }
    x.broadcast_to(&shape)
}

pub fn bilinear(cx: Context) -> Result<Value> {
    let (x, axes, shape) = read(cx)?;
    ensure!(!(axes[0].align_corners && axes[0].half_pixel), "it aligns both corners and pixel centres");
    let (dtype, grids) = (x.dtype(), axes.map(Axis::fixed_grid));
    let resized = if axes.iter().all(|axis| axis.from == axis.to || axis.from == 1) {
        x
    } else if dtype == DType::F32 {
        blend_floats(x, axes)?
    } else if dtype == DType::U8 && !axes.iter().all(|axis| axis.is_dyadic()) {
        blend_bytes(x, axes)?
    } else {
        let sums = resize_on(x, ResizeMode::Bilinear, axes, grids)?;
        let bits = (grids[0].unit * grids[1].unit).ilog2() as i32;
        match dtype {
            DType::U8 => sums.shift_right_half_up(bits)?.cast(dtype)?,
            DType::I8 => sums.shift_right_half_away(bits)?.cast(dtype)?,
            _ => sums.cast(DType::I64)?.shift_right_half_away(bits)?.cast(dtype)?,
        }
    };
    resized.broadcast_to(&shape)
}

/// The neighbours of each output along axis `number` as `f32`, each times its weight in the float kernel.
fn weighted_neighbours(x: Value, number: usize, axis: Axis) -> Result<[Value; 2]> {
    let lower = |index| axis.position(index).floor().max(0.0);
    let weigh = |pixel: &dyn Fn(usize) -> f32, weight: &dyn Fn(f32) -> f32| {
        let pixels =
            x.graph.generate(DType::I32, &[axis.to], |index| pixel(index).min(axis.from as f32 - 1.0))?;
        let weights =
            x.graph.generate(DType::F32, &[axis.to], |index| weight(axis.position(index) - lower(index)))?;
        x.take(number, pixels)?.cast(DType::F32)?.times(weights.along(number, 4)?)
    };
    Ok([weigh(&lower, &|part| 1.0 - part)?, weigh(&|index| axis.position(index).ceil(), &|part| part)?])
}

/// TOSA's RESIZE would also multiply the next pixel by a weight of 0, and so spread a NaN or an infinity to it.
fn blend_floats(x: Value, axes: [Axis; 2]) -> Result<Value> {
    let [left, right] = weighted_neighbours(x, 2, axes[1])?;
    let [above, below] = weighted_neighbours(left.plus(right)?, 1, axes[0])?;
    above.plus(below)
}

/// Each rounding of the float kernel can show in a byte, so the four terms keep their order.
fn blend_bytes(x: Value, axes: [Axis; 2]) -> Result<Value> {
    let [above, below] = weighted_neighbours(x, 1, axes[0])?;
    let [above_left, above_right] = weighted_neighbours(above, 2, axes[1])?;
    let [below_left, below_right] = weighted_neighbours(below, 2, axes[1])?;
    let sum = above_left.plus(below_left)?.plus(above_right)?.plus(below_right)?;
    sum.plus(0.5)?.unary(Op::Floor)?.cast(DType::U8)
}
