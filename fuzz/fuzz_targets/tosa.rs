//! Any bytes give an error, or a module that is strict TOSA.

#![no_main]

use tosac_formats::tosa::{self, Options, Source};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(module) = tosa::load(file, &Options::default()) {
        tosa::requirements(&module, Source::Tosa).unwrap();
    }
});
