//! Results that wait until they are read must be the interpreter's.

use tosac_interp::{Folding, evaluate};
use tosac_ir::{DType, Op, Tensor, TensorType};

fn noise(rng: &mut fastrand::Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let ty = TensorType::new(dtype, shape);
    Tensor::from_floats(ty.clone(), (0..ty.elements()).map(|_| rng.f64() * 200.0 - 100.0))
}

#[test]
fn chains_of_casts_scales_and_transposes_match_in_every_part() {
    let (mut rng, mut narrow) = (fastrand::Rng::with_seed(0), 0);
    for _ in 0..300 {
        let shape: Vec<usize> = (0..rng.usize(2..5)).map(|_| rng.choice([1, 5, 16, 19]).unwrap()).collect();
        let dtype = rng.choice([DType::I8, DType::U8, DType::F16, DType::BF16, DType::F32]).unwrap();
        let mut lazy = noise(&mut rng, dtype, &shape);
        let mut plain = lazy.clone();
        for step in 0..4 {
            let mut perms: Vec<usize> = (0..shape.len()).collect();
            rng.shuffle(&mut perms);
            let (op, others) = match rng.bool() {
                _ if step == 1 => (Op::Cast { to: DType::F32 }, Vec::new()),
                true if step > 1 => {
                    let shape: Vec<usize> =
                        lazy.shape().iter().map(|&it| if rng.bool() { it } else { 1 }).collect();
                    (
                        Op::Mul,
                        vec![
                            noise(&mut rng, DType::F32, &shape),
                            Tensor::zeros(TensorType::new(DType::I8, [1])),
                        ],
                    )
                }
                _ => (Op::Transpose { perms }, Vec::new()),
            };
            plain =
                evaluate(&op, &[&plain].into_iter().chain(&others).collect::<Vec<_>>()).unwrap().remove(0);
            let operands = [vec![lazy], others].concat();
            lazy = Folding::of(&op, &operands, 0).unwrap().unwrap().run().unwrap().remove(0);
            let start = rng.usize(..plain.elements());
            let range = start..rng.usize(start..=plain.elements());
            assert_eq!(lazy.part(range.clone()).floats(), plain.floats()[range]);
        }
        narrow += usize::from(lazy.narrow().is_some());
        assert_eq!(lazy, plain);
    }
    assert!(narrow > 20, "only {narrow} stayed narrow");
}

#[test]
fn narrow_integers_unpack_from_the_lowest_bits() {
    let packed = Tensor::from_slice(TensorType::new(DType::U8, [2]), &[0xe1u8, 0x87]);
    let unpack = |dtype, count, bits| Tensor::unpacked(TensorType::new(dtype, [count]), packed.clone(), bits);
    assert_eq!(unpack(DType::I8, 4, 4).ints(), [1, -2, 7, -8]);
    assert_eq!(unpack(DType::U8, 3, 4).ints(), [1, 14, 7]);
    assert_eq!(unpack(DType::I8, 8, 2).part(2..6).ints(), [-2, -1, -1, 1]);
}
