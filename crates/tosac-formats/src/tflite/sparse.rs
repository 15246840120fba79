//! Expands constants that are stored sparsely.
//!
//! The storage is a tree with a level for each axis and then for each axis of a block. A dense level gives every
//! node all its children; a compressed one lists them. The leaves, in order, are the stored elements.

use tosac_ir::{Tensor, TensorType};

use super::{Result, SparseDimension, Sparsity, ensure, invalid};

/// One level of the tree: how many children a node can have, and how far apart they lie in the dense tensor.
#[derive(Clone, Copy)]
struct Level {
    extent: usize,
    stride: usize,
}

impl Sparsity {
    /// The tensor of type `ty` whose stored elements are `data`, with zeros between them.
    pub(super) fn expand(&self, ty: TensorType, data: &[u8]) -> Result<Tensor> {
        let size = ty.dtype.size();
        let positions = self.positions(&ty, data.len() / size)?;
        let mut dense = vec![0; ty.bytes()];
        for (position, element) in positions.into_iter().zip(data.chunks_exact(size)) {
            dense[position * size..][..size].copy_from_slice(element);
        }
        Ok(Tensor::from_bytes(ty, &dense)?)
    }

    fn levels(&self, ty: &TensorType) -> Result<Vec<Level>> {
        let Self { traversal_order: order, block_map, dimensions } = self;
        ensure!(block_map.len() <= ty.rank(), "{} axes of {ty} are cut into blocks", block_map.len());
        let count = ty.rank() + block_map.len();
        let listed = dimensions.len();
        ensure!(order.len() == count && listed == count, "it has {listed} sparse levels; expected {count}");
        let level_of = |axis: usize| match order.iter().position(|&visited| visited as usize == axis) {
            Some(level) => Ok(level),
            None => invalid!("the traversal order {order:?} leaves out axis {axis}"),
        };

        let mut levels = vec![Level { extent: 0, stride: 0 }; count];
        for (axis, stride) in ty.strides().into_iter().enumerate() {
            levels[level_of(axis)?] = Level { extent: ty.shape[axis], stride };
        }
        for (block_axis, &axis) in block_map.iter().enumerate() {
            ensure!((axis as usize) < ty.rank(), "its blocks cut axis {axis} of {ty}");
            let (outer, inner) = (level_of(axis as usize)?, level_of(ty.rank() + block_axis)?);
            let SparseDimension::Dense { size: size @ 1.. } = dimensions[inner] else {
                invalid!("its blocks have no size along axis {axis}");
            };
            let (size, Level { extent, stride }) = (size as usize, levels[outer]);
            ensure!(size <= extent && extent % size == 0, "blocks of {size} do not fill axis {axis} of {ty}");
            levels[outer] = Level { extent: extent / size, stride: stride * size };
            levels[inner] = Level { extent: size, stride };
        }
        Ok(levels)
    }

    /// The row-major position of each stored element, of which there are at most `stored`.
    fn positions(&self, ty: &TensorType, stored: usize) -> Result<Vec<usize>> {
        // Every node needs an element or a segment below it, which bounds the work by the size of the file.
        let segment_count = |dimension: &SparseDimension| match dimension {
            SparseDimension::Dense { .. } => 0,
            SparseDimension::Compressed { segments, .. } => segments.len(),
        };
        let most_nodes = self.dimensions.iter().map(segment_count).fold(stored, usize::max);

        let mut nodes = vec![0];
        for (number, (dimension, level)) in self.dimensions.iter().zip(self.levels(ty)?).enumerate() {
            let children = match dimension {
                &SparseDimension::Dense { size } => dense_children(&nodes, level, size, most_nodes),
                SparseDimension::Compressed { segments, indices } => {
                    listed_children(&nodes, level, segments, indices)
                }
            };
            nodes = children.map_err(|error| error.at(format!("sparse level {number}")))?;
        }
        ensure!(nodes.len() <= stored, "its indices list {} elements, but it stores {stored}", nodes.len());
        Ok(nodes)
    }
}

fn dense_children(nodes: &[usize], level: Level, size: i32, most_nodes: usize) -> Result<Vec<usize>> {
    let Level { extent, stride } = level;
    ensure!(size as usize == extent, "it has the size {size}; expected {extent}");
    let count = nodes.len().saturating_mul(extent);
    ensure!(count <= most_nodes, "it has {count} parts, which is more than the tensor stores");
    Ok(nodes.iter().flat_map(|node| (0..extent).map(move |index| node + index * stride)).collect())
}

fn listed_children(nodes: &[usize], level: Level, segments: &[i32], indices: &[i32]) -> Result<Vec<usize>> {
    let (found, expected) = (segments.len(), nodes.len() + 1);
    ensure!(found == expected, "it has {found} segment bounds; expected {expected}");
    ensure!(
        segments[0] == 0 && segments.is_sorted() && segments[nodes.len()] as usize <= indices.len(),
        "its segments do not rise from 0 to at most {}, the number of its indices",
        indices.len(),
    );
    let mut children = Vec::new();
    for (node, bounds) in nodes.iter().zip(segments.windows(2)) {
        for &index in &indices[bounds[0] as usize..bounds[1] as usize] {
            ensure!(
                (index as usize) < level.extent,
                "it has the index {index}; expected one below {}",
                level.extent
            );
            children.push(node + index as usize * level.stride);
        }
    }
    Ok(children)
}
