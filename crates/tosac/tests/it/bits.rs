//! Comparing tensors bit for bit.

use tosac_ir::Tensor;

/// The first element in which two tensors of one type differ. All NaNs are alike: which of two an operation passes
/// on depends on the order of its operands, which a backend may swap.
pub fn first_difference(a: &Tensor, b: &Tensor) -> Option<usize> {
    assert_eq!(a.ty(), b.ty());
    let (size, floats) = (a.dtype().size(), a.dtype().is_float().then(|| [a.floats(), b.floats()]));
    let are_nans = |at: usize| floats.as_ref().is_some_and(|both| both.iter().all(|it| it[at].is_nan()));
    let pairs = a.bytes().chunks(size).zip(b.bytes().chunks(size));
    pairs.enumerate().position(|(at, (a, b))| a != b && !are_nans(at))
}
