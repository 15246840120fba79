//! A model that takes inputs of any shape that its file allows.

use std::fmt;
use std::path::Path;

use tosac_formats::tflite;
use tosac_ir::FileBytes;
use tosac_legalize::{Cut, Stage};

use crate::stages::{Front, Stages, Types};
use crate::{Data, ErrorKind, Model, Options, Result, Tensor, TensorType, source};

/// An .onnx or .tflite model that is compiled for each new shape when it first meets it. Any number of threads may
/// run it.
///
/// Where an extent depends on data, the model is compiled in parts, and the later ones for each new extent. A .tflite
/// model with state needs a [`Model`].
pub struct Session(Format);

enum Format {
    Onnx(Stages<tosac_onnx::Model>),
    Tflite(Stages<tflite::EntryPoint>),
}

impl Front for tosac_onnx::Model {
    type Rest = tosac_onnx::Rest;

    fn begin(&self, inputs: &Types, seed: u64) -> tosac_legalize::Result<Cut<Self::Rest>> {
        self.begin(inputs, seed)
    }

    fn stage(&self, cut: &Cut<Self::Rest>) -> tosac_legalize::Result<Stage<Self::Rest>> {
        self.stage(cut)
    }

    fn check_unchanged(&self) -> std::io::Result<()> {
        self.check_unchanged()
    }
}

impl Front for tflite::EntryPoint {
    type Rest = tflite::Rest;

    fn begin(&self, inputs: &Types, _: u64) -> tosac_legalize::Result<Cut<Self::Rest>> {
        self.begin(inputs)
    }

    fn stage(&self, cut: &Cut<Self::Rest>) -> tosac_legalize::Result<Stage<Self::Rest>> {
        self.stage(cut)
    }

    fn check_unchanged(&self) -> std::io::Result<()> {
        self.file.check_unchanged()
    }
}

impl Session {
    /// Reads a file, and any weights beside it. Nothing is compiled yet.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        Self::read(source::read_file(path)?, Some(path), options).map_err(|error| error.in_file(path))
    }

    /// Reads the content of such a file.
    pub fn from_bytes(bytes: &[u8], options: &Options) -> Result<Self> {
        Self::read(bytes.to_vec().into(), None, options)
    }

    fn read(file: FileBytes, path: Option<&Path>, options: &Options) -> Result<Self> {
        let format = if tflite::is_tflite(&file) {
            let entry = tflite::EntryPoint::read(file, source::tflite_options(&options.reading));
            entry.map(|entry| Format::Tflite(Stages::new(entry, options)))
        } else {
            tosac_onnx::Model::read_file(file, path).map(|model| Format::Onnx(Stages::new(model, options)))
        };
        format.map(Self).map_err(|error| ErrorKind::Model.error(error))
    }

    /// Runs the model on inputs given by name, and returns its outputs in order. The inputs of a .tflite model
    /// also answer to their positions, such as `"0"`.
    pub fn run(&self, inputs: &[(&str, Tensor)]) -> Result<Vec<Tensor>> {
        let named = |(name, tensor): &(&str, Tensor)| (name.to_string(), Data::Tensor(tensor.clone()));
        let outputs = self.run_data(&inputs.iter().map(named).collect::<Vec<_>>())?;
        let tensor =
            |(position, data)| match data {
                Data::Tensor(tensor) => Ok(tensor),
                _ => Err(ErrorKind::Model
                    .error(format!("output {:?} is not a tensor", self.output_names()[position]))),
            };
        outputs.into_iter().enumerate().map(tensor).collect()
    }

    /// As [`Self::run`], for a model that takes or gives sequences or optionals.
    pub fn run_data(&self, inputs: &[(String, Data<Tensor>)]) -> Result<Vec<Data<Tensor>>> {
        match &self.0 {
            Format::Onnx(stages) => stages.run(inputs),
            Format::Tflite(stages) => stages.run(inputs),
        }
    }

    /// Whether some shape depends on the elements of inputs of these types, so that no [`Model`] can take them all.
    pub fn depends_on_data(&self, inputs: &[(&str, TensorType)]) -> Result<bool> {
        let types: Vec<_> =
            inputs.iter().map(|(name, ty)| (name.to_string(), Data::Tensor(ty.clone()))).collect();
        match &self.0 {
            Format::Onnx(stages) => stages.depends_on_data(&types),
            Format::Tflite(stages) => stages.depends_on_data(&types),
        }
    }

    /// In the order of a run's results.
    pub fn output_names(&self) -> Vec<&str> {
        match &self.0 {
            Format::Onnx(stages) => stages.front.outputs().iter().map(|port| port.name.as_str()).collect(),
            Format::Tflite(stages) => stages.front.outputs.iter().map(|port| port.name.as_str()).collect(),
        }
    }

    fn models(&self) -> Vec<Model> {
        match &self.0 {
            Format::Onnx(stages) => stages.models(),
            Format::Tflite(stages) => stages.models(),
        }
    }

    /// The target that the graphs so far were compiled for.
    pub fn target(&self) -> Option<String> {
        self.models().first().map(|model| model.target().to_owned())
    }

    /// How many compiled graphs it holds.
    pub fn variants(&self) -> usize {
        self.models().len()
    }
}

/// What the file says of its inputs and outputs. These follow the compiler's inner types.
impl Session {
    pub fn onnx(&self) -> Option<&tosac_onnx::Model> {
        if let Format::Onnx(stages) = &self.0 { Some(&stages.front) } else { None }
    }

    pub fn tflite(&self) -> Option<&tflite::EntryPoint> {
        if let Format::Tflite(stages) = &self.0 { Some(&stages.front) } else { None }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Session").field("outputs", &self.output_names()).finish_non_exhaustive()
    }
}
