//! Any text gives an error, or a valid module.

#![no_main]

use tosac_formats::{mlir, tosa};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    mlir::is_mlir(file);
    if let Ok(module) = mlir::load(file, &tosa::Options::default()) {
        module.verify().unwrap();
    }
});
