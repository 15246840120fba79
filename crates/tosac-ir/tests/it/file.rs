use std::fs::{self, File};

use tosac_ir::{Builder, DType, FileBytes, Module, Tensor, TensorType};

const COUNT: usize = 1 << 19;

/// A file of `COUNT` rising `i32`s after one spare byte, and its bytes.
fn numbers(folder: &tempfile::TempDir) -> (std::path::PathBuf, FileBytes) {
    let path = folder.path().join("weights");
    fs::write(&path, [0].into_iter().chain((0..COUNT as i32).flat_map(i32::to_le_bytes)).collect::<Vec<_>>())
        .unwrap();
    let bytes = FileBytes::open(File::open(&path).unwrap(), u64::MAX).unwrap();
    (path, bytes)
}

fn tensor(bytes: &FileBytes) -> Tensor {
    Tensor::from_bytes(TensorType::new(DType::I32, [COUNT]), &bytes[1..]).unwrap()
}

#[test]
fn a_tensor_shares_a_mapped_file_even_unaligned_and_after_a_release() {
    let folder = tempfile::tempdir().unwrap();
    let (_, bytes) = numbers(&folder);
    let mut shared = tensor(&bytes);
    assert_eq!(shared.bytes().as_ptr(), bytes[1..].as_ptr());
    drop(bytes);
    shared.release();
    assert_eq!(shared.part(70_000..70_002).ints(), [70_000, 70_001]);
    assert!(shared.as_slice::<i32>().iter().copied().eq(0..COUNT as i32));

    let untouched = shared.clone();
    shared.as_mut_slice::<i32>()[5] = -1;
    assert_eq!([shared.ints()[5], untouched.ints()[5]], [-1, 5]);
}

#[test]
fn writing_the_file_is_noticed_and_spares_a_detached_module() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bytes) = numbers(&folder);
    let mut builder = Builder::new();
    let constant = builder.constant(tensor(&bytes));
    let module = Module::new(builder.finish(&[constant])).detached();
    bytes.check_unchanged().unwrap();

    fs::write(path, b"shorter").unwrap();
    assert!(bytes.check_unchanged().unwrap_err().to_string().contains("has been written to"));
    assert_eq!(module.graph.constant(constant).unwrap().ints()[COUNT - 1], COUNT as i64 - 1);
}

#[test]
fn renaming_another_file_over_it_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let ((path, bytes), other) = (numbers(&folder), folder.path().join("newer"));
    fs::write(&other, b"shorter").unwrap();
    fs::rename(other, path).unwrap();
    bytes.check_unchanged().unwrap();
    assert_eq!(tensor(&bytes).ints()[COUNT - 1], COUNT as i64 - 1);
}
