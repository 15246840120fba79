//! Any bytes give an error or a valid module, for either reference.

#![no_main]

use tosac_formats::tflite::{self, Options, Reference};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let _ = tflite::Metadata::read(file, None);
    let reference = if file.len() % 8 == 4 { Reference::Micro } else { Reference::LiteRt };
    if let Ok(module) = tflite::load(file, &Options { reference, ..Options::default() }) {
        module.verify().unwrap();
    }
});
