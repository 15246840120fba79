//! `tosac run`: results for one sample, or answers and accuracy for many.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tosac::{Tensor, TensorInfo};
use tosac_launch::Device;

use crate::data::card::Card;
use crate::data::labels::Labels;
use crate::data::outputs::{OutputArguments, OutputFiles};
use crate::data::samples::{InputArguments, Samples};
use crate::data::state::StateFile;
use crate::data::truth;
use crate::deadline;
use crate::exit::{Outcome, usage};
use crate::model::ModelArguments;
use crate::output::{self, printable};
use crate::staged::Staged;
use crate::table::Table;

/// How many values of an output the terminal shows.
const SHOWN_VALUES: usize = 16;
const SHOWN_CLASSES: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// Class names, one a line: print the best classes of the first output [default: those in the model's metadata]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes to print [default: 5]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// The true class of each sample, as a .npy file, one a line, or rows of FILE,CLASS: print the accuracy.
    /// A folder's subfolders give it too, if they are named after classes
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    /// Carry a recurrent model's state from each sample to the next
    #[arg(long)]
    keep_state: bool,
    /// A .npz file that carries the model's variables from one command to the next, whichever signatures they run
    #[arg(long, value_name = "FILE", conflicts_with = "compiled")]
    state: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: InputArguments,
    #[command(flatten)]
    outputs: OutputArguments,
    #[command(flatten)]
    model: ModelArguments,
}

pub fn run(mut arguments: Arguments) -> Result<Outcome> {
    arguments.model.compiling.expose_variables = arguments.state.is_some();
    arguments.model.fit_to(&arguments.inputs)?;
    let (model, card) = match arguments.model.compile_or_stage()? {
        Ok(model) => (model, arguments.model.card()),
        Err(staged) => return run_in_stages(&arguments, &staged),
    };
    let samples = Samples::open(&arguments.inputs, model.inputs(), &card)?;
    let stacked = samples.is_list().then_some(samples.count());
    let mut files = OutputFiles::new(&arguments.outputs, model.outputs(), stacked)?;
    let classifier = Classifier::new(&arguments, model.outputs(), &samples, &card)?;

    // A device keeps to the timeout itself, and can say in which layer it stopped.
    let limit = arguments.model.compiling.device.timeout.filter(|_| model.device().0 == Device::Local);
    let mut instance = model.instance()?;
    let open = |path: &PathBuf| StateFile::open(path, &model, &card.signature()?);
    let state = arguments.state.as_ref().map(open).transpose()?;
    state.iter().try_for_each(|state| state.load(&mut instance))?;
    let (mut last, mut answers) = (Vec::new(), Vec::new());
    for sample in 0..samples.count() {
        if sample > 0 && !arguments.keep_state && state.is_none() {
            instance.reset()?;
        }
        let name = samples.is_list().then(|| format!("sample {}", samples.name(sample)));
        let outputs = deadline::within(limit, name.as_deref().unwrap_or("the run"), || {
            match (instance.run(&samples.get(sample)?), name.clone()) {
                (Err(error), Some(name)) => Err(error).context(name),
                (outputs, _) => Ok(outputs?),
            }
        });
        last = match outputs {
            Err(error) if !samples.is_list() => {
                return run_in_stages(&arguments, &arguments.model.stage_after(error)?);
            }
            outputs => outputs?,
        };
        files.add(&last);
        answers.extend(classifier.iter().flat_map(|classifier| classifier.best(&last[0], 1)));
    }
    files.save(state.map(|state| state.updated(&mut instance)).transpose()?)?;

    let mut report = Report { text: String::new(), json: json!({ "target": model.target() }) };
    match &classifier {
        Some(classifier) if samples.is_list() => report.answers(classifier, &samples, &answers),
        None if samples.is_list() => report.count(&samples),
        Some(classifier) => {
            if !classifier.was_asked_for {
                report.values(model.outputs(), &last, arguments.json);
            }
            report.ranking(classifier, &classifier.best(&last[0], arguments.top.unwrap_or(SHOWN_CLASSES)));
        }
        None => report.values(model.outputs(), &last, arguments.json),
    }
    if let Some(truth) = classifier.and_then(|classifier| classifier.truth) {
        report.accuracy(&answers, &truth);
    }
    if arguments.json { output::print_json(&report.json) } else { output::print(report.text) }?;
    Ok(Outcome::Success)
}

fn run_in_stages(arguments: &Arguments, staged: &Staged) -> Result<Outcome> {
    let limit = arguments.model.compiling.device.timeout;
    let results = deadline::within(limit, "the run", || staged.run(&arguments.inputs))?;
    if arguments.labels.is_some()
        || arguments.truth.is_some()
        || arguments.top.is_some()
        || arguments.state.is_some()
    {
        return Err(usage(
            "the model's shapes depend on its data, so it takes no --labels, --truth, --top or --state",
        ));
    }
    let infos = staged.describe(&results);
    let mut files = OutputFiles::new(&arguments.outputs, &infos, None)?;
    files.add(&results);
    files.save(None)?;
    let mut report = Report { text: String::new(), json: json!({ "target": staged.target() }) };
    report.values(&infos, &results, arguments.json);
    if arguments.json { output::print_json(&report.json) } else { output::print(report.text) }?;
    Ok(Outcome::Success)
}

/// A class and its score, as a real number.
type Answer = (usize, f64);

/// Reads a model's first output as one score for each class.
struct Classifier<'a> {
    output: &'a TensorInfo,
    labels: Labels,
    truth: Option<Vec<usize>>,
    /// Otherwise the model's own labels brought it about.
    was_asked_for: bool,
}

impl<'a> Classifier<'a> {
    /// `None` if nothing asks for classes.
    fn new(
        arguments: &Arguments,
        outputs: &'a [TensorInfo],
        samples: &Samples<'_>,
        card: &Card,
    ) -> Result<Option<Self>> {
        let asked = arguments.labels.is_some() || arguments.truth.is_some();
        let is_vector =
            |info: &&TensorInfo| info.ty.elements() > 1 && info.ty.shape.contains(&info.ty.elements());
        let Some(output) = outputs.first().filter(is_vector) else {
            let found = outputs.first().map_or("missing".to_owned(), ToString::to_string);
            let message =
                format!("--labels and --truth need one score per class, but the first output is {found}");
            return if asked { Err(usage(message)) } else { Ok(None) };
        };
        let classes = output.ty.elements();
        let wants_names =
            asked || arguments.top.is_some() || samples.has_pictures() || samples.classes().is_some();
        let own = || {
            let read = || card.labels()?.map(|file| Labels::parse(&file, classes)).transpose();
            read().unwrap_or_else(|error| {
                output::note(printable(&format!("the model's own labels are not used: {error:#}")));
                None
            })
        };
        let labels = arguments.labels.as_ref().map(|path| Labels::read(path, classes)).transpose()?;
        let labels = labels.or_else(|| wants_names.then(own)?);
        let (is_named, labels) = (labels.is_some(), labels.unwrap_or_else(|| Labels::unnamed(classes)));
        let truth = match (&arguments.truth, samples.classes()) {
            (Some(path), _) => Some(truth::read(path, &labels, samples)?),
            (None, Some(folders)) => {
                let truth: Result<_> = folders.iter().map(|name| labels.class(name)).collect();
                truth.inspect_err(|error| output::note(format!("no accuracy: the subfolder {error}"))).ok()
            }
            (None, None) => None,
        };
        let is_wanted = is_named || truth.is_some() || arguments.top.is_some();
        Ok(is_wanted.then_some(Self { output, labels, truth, was_asked_for: asked }))
    }

    /// The highest scores, with the lower class first among equals.
    fn best(&self, scores: &Tensor, count: usize) -> Vec<Answer> {
        let mut ranking: Vec<Answer> = real_values(self.output, scores).into_iter().enumerate().collect();
        let rank = |score: f64| if score.is_nan() { f64::NEG_INFINITY } else { score };
        ranking.sort_by(|a, b| rank(b.1).total_cmp(&rank(a.1)));
        ranking.truncate(count);
        ranking
    }

    fn cells(&self, (class, score): Answer) -> [String; 3] {
        [format!("{score:.3}"), class.to_string(), self.labels.name(class).unwrap_or_default().to_owned()]
    }

    fn json(&self, (class, score): Answer) -> Value {
        json!({ "class": class, "label": self.labels.name(class), "score": score })
    }
}

/// The numbers that a tensor's elements stand for.
fn real_values(info: &TensorInfo, tensor: &Tensor) -> Vec<f64> {
    let Some(quantization) = &info.quantization else { return tensor.floats() };
    let stride = info.ty.strides().get(quantization.axis).copied().unwrap_or(1);
    let channels = quantization.scales.iter().zip(&quantization.zero_points);
    let parameters = channels.flat_map(|channel| std::iter::repeat_n(channel, stride)).cycle();
    let real = |(value, (&scale, &zero_point))| (value - zero_point as f64) * f64::from(scale);
    tensor.floats().into_iter().zip(parameters).map(|pair: (f64, (&f32, &i64))| real(pair)).collect()
}

/// The results, for people and for programs.
struct Report {
    text: String,
    json: Value,
}

impl Report {
    fn values(&mut self, infos: &[TensorInfo], tensors: &[Tensor], whole: bool) {
        let mut described = Vec::new();
        for (info, tensor) in infos.iter().zip(tensors) {
            let shown =
                (0..tensor.elements().min(SHOWN_VALUES)).map(|position| tensor.get(position).to_string());
            let more = (tensor.elements() > SHOWN_VALUES).then(|| "...".to_owned());
            let shown: Vec<String> = shown.chain(more).collect();
            self.text += &format!("{} {} [{}]\n", printable(&info.name), info.ty, shown.join(", "));
            if whole {
                let mut entry = super::inspect::describe(info);
                let float = info.ty.dtype.is_float();
                entry["values"] = if float { json!(tensor.floats()) } else { json!(tensor.ints()) };
                described.push(entry);
            }
        }
        self.json["outputs"] = described.into();
    }

    fn ranking(&mut self, classifier: &Classifier<'_>, best: &[Answer]) {
        let mut table = Table::new([">score", ">class", "label"]);
        best.iter().for_each(|&answer| table.row(classifier.cells(answer)));
        self.text += &table.to_string();
        self.json["top"] = best.iter().map(|&answer| classifier.json(answer)).collect();
    }

    fn answers(&mut self, classifier: &Classifier<'_>, samples: &Samples<'_>, answers: &[Answer]) {
        let mut table = Table::new(["sample", ">score", ">class", "label"]);
        let mut described = Vec::new();
        for (sample, &answer) in answers.iter().enumerate() {
            table.row([samples.name(sample)].into_iter().chain(classifier.cells(answer)));
            described.push(classifier.json(answer));
            described[sample]["sample"] = samples.name(sample).into();
        }
        self.text = table.to_string();
        self.json["answers"] = described.into();
        self.count(samples);
    }

    fn count(&mut self, samples: &Samples<'_>) {
        self.text += &format!("ran {} samples\n", samples.count());
        self.json["samples"] = samples.count().into();
    }

    fn accuracy(&mut self, answers: &[Answer], truth: &[usize]) {
        let correct = answers.iter().zip(truth).filter(|((class, _), wanted)| class == *wanted).count();
        let accuracy = correct as f64 / truth.len() as f64;
        self.text += &format!("accuracy {:.2} % ({correct} of {})\n", 100.0 * accuracy, truth.len());
        self.json["correct"] = correct.into();
        self.json["accuracy"] = accuracy.into();
    }
}
