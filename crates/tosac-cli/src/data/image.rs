//! Pictures, resized and normalised for a model's input.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, Limits, Rgba, RgbaImage};
use tosac::{DType, Tensor, TensorInfo};
use tosac_formats::tflite::Normalization;

/// The largest picture file.
pub const MOST_BYTES: u64 = 256 << 20;

const NO_NORMALISATION: &str = "the model does not say how its pictures are normalised, and a guess would give \
    wrong answers. The input is (pixel - MEAN) / STD: give --mean 127.5 --std 127.5 for -1 to 1, --std 255 for \
    0 to 1, or --std 1 for 0 to 255";

/// A pixel of 0 to 255 stands for the real number `(pixel - mean) / std`.
#[derive(clap::Args, Clone, Default)]
pub struct Normalisation {
    /// For pictures: the real input is (pixel - MEAN) / STD. One number, or one per channel
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true, value_parser = crate::numbers::finite)]
    mean: Vec<f64>,
    /// See --mean. With neither, they come from the model's metadata, or pixels span a quantized input's range
    #[arg(long, value_delimiter = ',', value_parser = crate::numbers::positive)]
    std: Vec<f64>,
}

impl Normalisation {
    pub fn is_given(&self) -> bool {
        !self.mean.is_empty() || !self.std.is_empty()
    }
}

pub fn is_picture(file: &[u8]) -> bool {
    image::guess_format(file).is_ok()
}

/// How pictures become one input of a model.
pub struct Conversion<'a> {
    input: &'a TensorInfo,
    height: usize,
    width: usize,
    channels_first: bool,
    /// One for each channel.
    mean: Vec<f64>,
    std: Vec<f64>,
    scale: f64,
    zero_point: f64,
    from_metadata: bool,
}

impl<'a> Conversion<'a> {
    /// The user's numbers come before those that are `stated` in the model's metadata.
    pub fn new(input: &'a TensorInfo, given: &Normalisation, stated: Option<&Normalization>) -> Result<Self> {
        let (height, width, channels, channels_first) = match input.ty.shape[..] {
            [1, height, width, channels @ (1 | 3 | 4)] => (height, width, channels, false),
            [1, channels @ (1 | 3 | 4), height, width] => (height, width, channels, true),
            [1, height, width] | [height @ (2..), width] => (height, width, 1, false),
            [height, width, channels @ (1 | 3 | 4)] => (height, width, channels, false),
            [channels @ (3 | 4), height, width] => (height, width, channels, true),
            _ => bail!("a picture needs an input with a height, a width and 1, 3 or 4 channels"),
        };
        ensure!(height * width > 0, "a picture cannot fill an empty input");
        let (scale, zero_point) = match &input.quantization {
            None => (1.0, 0.0),
            Some(quantization) => match (&quantization.scales[..], &quantization.zero_points[..]) {
                (&[scale], &[zero_point]) => (f64::from(scale), zero_point as f64),
                _ => bail!("a picture needs an input with one scale"),
            },
        };
        let dtype = input.ty.dtype;
        let wide = |values: &[f32]| values.iter().copied().map(f64::from).collect();
        let stated = stated.map(|stated| Normalisation { mean: wide(&stated.mean), std: wide(&stated.std) });
        // Some files repeat numbers that their quantized input cannot hold, since LiteRT's libraries pass it bytes.
        let fits = |stated: &Normalisation| {
            let (low, high) = dtype.int_range();
            let (spare, mut channels) =
                ((high - low) as f64 / 10.0, stated.mean.iter().zip(stated.std.iter().cycle()));
            channels.all(|(mean, std)| {
                let stored = [0.0, 255.0].map(|pixel| (pixel - mean) / std / scale + zero_point);
                stored.iter().all(|value| (low as f64 - spare..=high as f64 + spare).contains(value))
            })
        };
        let is_usable =
            |stated: &Normalisation| dtype.is_float() || (input.quantization.is_some() && fits(stated));
        let stated = stated.filter(is_usable).filter(|_| !given.is_given());
        let normalisation = stated.as_ref().unwrap_or(given);
        let (default_mean, default_std) = if normalisation.is_given() {
            (0.0, 1.0)
        } else if dtype.is_float() {
            bail!(NO_NORMALISATION)
        } else if matches!(dtype, DType::I8 | DType::U8 | DType::I16 | DType::U16) {
            // A quantized input's range was calibrated on pictures, so it is the range of their pixels.
            let (low, high) = dtype.int_range();
            let steps_per_pixel = (high - low) as f64 / 255.0;
            ((zero_point - low as f64) / steps_per_pixel, 1.0 / (scale * steps_per_pixel))
        } else {
            (0.0, 1.0)
        };
        let per_channel = |flag: &str, given: &[f64], default: f64| match given {
            [] => Ok(vec![default; channels]),
            &[value] => Ok(vec![value; channels]),
            _ if given.len() == channels => Ok(given.to_vec()),
            _ => bail!("{flag} has {} numbers; expected 1, or {channels} (one per channel)", given.len()),
        };
        let mean = per_channel("--mean", &normalisation.mean, default_mean)?;
        let std = per_channel("--std", &normalisation.std, default_std)?;
        Ok(Self {
            input,
            height,
            width,
            channels_first,
            mean,
            std,
            scale,
            zero_point,
            from_metadata: stated.is_some(),
        })
    }

    /// What is done to a picture, in words.
    pub fn describe(&self) -> String {
        let list = |values: &[f64]| {
            let same = values.iter().all(|&value| value == values[0]);
            let shown = if same { &values[..1] } else { values };
            shown.iter().map(|&value| ((value * 1e4).round() / 1e4).to_string()).collect::<Vec<_>>().join(",")
        };
        let colours = ["grey", "", "RGB", "RGBA"][self.mean.len() - 1];
        let (width, height, mean, std) = (self.width, self.height, list(&self.mean), list(&self.std));
        let source = if self.from_metadata { ", as the model's metadata says" } else { "" };
        format!("resized to {width}x{height} {colours} and normalised with --mean {mean} --std {std}{source}")
    }

    pub fn apply(&self, file: &[u8]) -> Result<Tensor> {
        let channels = self.mean.len();
        let mut picture = decode(file).context("cannot decode the picture (PNG, JPEG and BMP are read)")?;
        if picture.color().has_alpha() && channels < 4 {
            picture = on_white(&picture);
        }
        let picture = picture.resize_exact(self.width as u32, self.height as u32, FilterType::Triangle);
        let pixels = match channels {
            1 => picture.into_luma8().into_raw(),
            3 => picture.into_rgb8().into_raw(),
            _ => picture.into_rgba8().into_raw(),
        };
        let (area, dtype) = (self.height * self.width, self.input.ty.dtype);
        let values = (0..pixels.len()).map(|position| {
            let (pixel, channel) = if self.channels_first {
                (position % area, position / area)
            } else {
                (position / channels, position % channels)
            };
            let real =
                (f64::from(pixels[pixel * channels + channel]) - self.mean[channel]) / self.std[channel];
            if dtype.is_float() {
                return real;
            }
            let (low, high) = dtype.int_range();
            ((real / self.scale).round() + self.zero_point).clamp(low as f64, high as f64)
        });
        Ok(Tensor::from_floats(self.input.ty.clone(), values))
    }
}

/// The picture the right way up: cameras store it as the sensor saw it, with a note of the turn.
fn decode(file: &[u8]) -> Result<DynamicImage> {
    let mut decoder = ImageReader::new(Cursor::new(file)).with_guessed_format()?.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Dropping the alpha channel instead would turn black ink on a clear ground into a black square.
fn on_white(picture: &DynamicImage) -> DynamicImage {
    let mut ground = RgbaImage::from_pixel(picture.width(), picture.height(), Rgba([255; 4]));
    image::imageops::overlay(&mut ground, &picture.to_rgba8(), 0, 0);
    ground.into()
}
