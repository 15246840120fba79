//! Any bytes give an error or a valid module.

#![no_main]

use tosac_onnx::{Bytes, Model, Options};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let model = Model::read(Bytes::copy_from_slice(file), None);
    if let Ok(module) = model.and_then(|model| model.legalize(&Options::default())) {
        module.verify().unwrap();
    }
});
