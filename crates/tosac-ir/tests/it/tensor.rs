use tosac_ir::{DType, Tensor, TensorType};

fn vector(dtype: DType, length: usize) -> TensorType {
    TensorType::new(dtype, [length])
}

#[test]
fn integers_wrap_to_their_type() {
    let wrapped = |dtype| Tensor::from_ints(vector(dtype, 3), [-1, 9, 1 << 47]).ints();
    assert_eq!(wrapped(DType::Bool), [1, 1, 1]);
    assert_eq!(wrapped(DType::I4), [-1, -7, 0]);
    assert_eq!(wrapped(DType::U32), [0xffff_ffff, 9, 0]);
    assert_eq!(wrapped(DType::I48), [-1, 9, -(1 << 47)]);
}

#[test]
fn narrow_floats_are_rounded_once() {
    // Just above a tie, by less than f32 can hold.
    let above_tie = 1.0 + 2_f64.powi(-11) + 2_f64.powi(-40);
    let rounded = Tensor::from_floats(vector(DType::F16, 3), [above_tie, 1.0 + 2_f64.powi(-11), 65520.0]);
    assert_eq!(rounded.floats(), [1.0 + 2_f64.powi(-10), 1.0, f64::INFINITY]);
}

#[test]
fn outside_data_is_checked_and_made_canonical() {
    assert_eq!(Tensor::from_bytes(vector(DType::Bool, 2), &[7, 0]).unwrap().bytes(), [1, 0]);
    let error = |ty| Tensor::from_bytes(ty, &[0; 3]).unwrap_err().to_string();
    assert_eq!(error(vector(DType::I16, 2)), "tensor i16[2] needs 4 bytes of data, not 3");
    assert!(error(TensorType::new(DType::I8, [0, usize::MAX, usize::MAX])).contains("too large"));
}

#[test]
fn changing_a_clone_leaves_the_original() {
    let original = Tensor::splat(vector(DType::I16, 3), 5);
    let mut copy = original.reshaped([1, 3]);
    copy.as_mut_slice::<i16>()[0] = 6;
    assert_eq!((original.ints(), copy.ints()), (vec![5, 5, 5], vec![6, 5, 5]));
}
