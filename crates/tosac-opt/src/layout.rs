//! How a tensor lies in memory.

use tosac_ir::DType;

use crate::index::Index;

/// The pixels of a block's row that are stored, and loaded, as one vector. Halos keep them aligned.
pub const VECTOR_PIXELS: usize = 4;

/// Plain `i8`, widened `i16` and blocked tensors are values of this one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The type in memory, which may differ from the tensor's own.
    pub storage: DType,
    /// Memory holds `value - offset`.
    pub offset: i64,
    /// Extra rows and columns around an NHWC tensor: top, bottom, left, right. Whoever reads them fills them.
    pub halo: [usize; 4],
    /// An NHWC tensor, halo included, is cut into row-major blocks of these rows, columns and channels.
    pub block: Option<[usize; 3]>,
}

impl Layout {
    pub fn plain(storage: DType) -> Self {
        Self { storage, offset: 0, halo: [0; 4], block: None }
    }

    /// Whether the elements lie in row-major order with nothing between them.
    pub fn is_dense(&self) -> bool {
        self.halo == [0; 4] && self.block.is_none()
    }

    /// The shape of the memory, in row-major order.
    fn physical(&self, shape: &[usize]) -> Vec<usize> {
        let (&[batch, rows, columns, channels], false) = (shape, self.is_dense()) else {
            return shape.to_vec();
        };
        let [top, bottom, left, right] = self.halo;
        let (rows, columns) = (top + rows + bottom, left + columns + right);
        match self.block {
            None => vec![batch, rows, columns, channels],
            Some([h, w, c]) => {
                vec![batch, rows.div_ceil(h), columns.div_ceil(w), channels.div_ceil(c), h, w, c]
            }
        }
    }

    /// The size in memory, or `usize::MAX` if that overflows.
    pub fn bytes(&self, shape: &[usize]) -> usize {
        self.physical(shape).into_iter().fold(self.storage.size(), usize::saturating_mul)
    }

    /// The position in memory, in elements. Coordinates in the halo are negative or past the extent.
    pub fn address(&self, shape: &[usize], coordinates: &[Index]) -> Index {
        let ([batch, row, column, channel], false) = (coordinates, self.is_dense()) else {
            return Index::linear(coordinates, shape);
        };
        let (row, column) = (row.clone() + self.halo[0], column.clone() + self.halo[2]);
        let physical = match self.block {
            None => vec![batch.clone(), row, column, channel.clone()],
            Some([h, w, c]) => {
                let (row, column, channel) = (row.div_rem(h), column.div_rem(w), channel.div_rem(c));
                vec![batch.clone(), row.0, column.0, channel.0, row.1, column.1, channel.1]
            }
        };
        Index::linear(&physical, &self.physical(shape))
    }
}

/// A box of coordinates: where it starts, and its shape.
pub type Region = (Vec<i64>, Vec<usize>);

/// Boxes that together cover `padding` around `shape`, each element once.
pub fn border(shape: &[usize], padding: &[[usize; 2]]) -> Vec<Region> {
    let mut start: Vec<i64> = padding.iter().map(|[before, _]| -(*before as i64)).collect();
    let mut size: Vec<usize> = shape.iter().zip(padding).map(|(extent, [a, b])| a + extent + b).collect();
    let mut boxes = Vec::new();
    for (axis, &[before, after]) in padding.iter().enumerate() {
        for (from, extent) in [(start[axis], before), (shape[axis] as i64, after)] {
            (start[axis], size[axis]) = (from, extent);
            boxes.push((start.clone(), size.clone()));
        }
        (start[axis], size[axis]) = (0, shape[axis]);
    }
    boxes.retain(|(_, size)| !size.contains(&0));
    boxes
}
