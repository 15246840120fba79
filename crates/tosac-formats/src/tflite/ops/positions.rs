//! Where convolutions and dense layers keep their operands.

#[derive(Clone, Copy)]
pub struct Positions {
    pub input: usize,
    pub weights: usize,
    pub bias: usize,
    /// The axis of the weights that counts output channels.
    pub channel_axis: usize,
    pub is_dense: bool,
}
