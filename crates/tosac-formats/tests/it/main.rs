mod tflite;
mod tosa_export;
mod tosa_import;
