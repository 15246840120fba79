//! A model as it was read.

use std::collections::HashMap;
use std::fmt;

use tosac_ir::Tensor;

use crate::Element;

/// An ONNX model, with its weights.
pub struct Model {
    pub metadata: Metadata,
    pub(crate) graph: Graph,
    /// By the name that a node calls them by.
    pub(crate) functions: HashMap<String, Function>,
    /// Of the file and of the weights beside it.
    pub(crate) bytes: usize,
    /// The mapped files that constants lie in.
    pub(crate) files: Vec<tosac_ir::FileBytes>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// The version of the standard operators.
    pub opset: i64,
    pub producer: String,
    pub domain: String,
    pub version: Option<i64>,
    pub description: String,
    pub graph_name: String,
    pub graph_description: String,
    pub properties: Vec<(String, String)>,
}

impl Model {
    /// The inputs that must be given.
    pub fn inputs(&self) -> impl Iterator<Item = &Port> {
        self.graph.inputs.iter().filter(|port| !port.has_default)
    }

    /// The inputs for which the file holds a value.
    pub fn inputs_with_defaults(&self) -> impl Iterator<Item = &Port> {
        self.graph.inputs.iter().filter(|port| port.has_default)
    }

    pub fn outputs(&self) -> &[Port] {
        &self.graph.outputs
    }
}

/// An input or output as the file declares it. It prints as `"ids" i64[batch,128]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub container: Container,
    pub is_optional: bool,
    pub element: Element,
    /// `None` if even the rank is open.
    pub shape: Option<Vec<Extent>>,
    pub(crate) has_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Tensor,
    Sequence,
    /// A map, a sparse tensor or a deeper nesting.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Fixed(usize),
    Named(String),
    Unknown,
}

impl Port {
    /// The shape, if the file leaves nothing of it open.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        let fixed = |extent: &Extent| if let Extent::Fixed(extent) = extent { Some(*extent) } else { None };
        self.shape.as_ref()?.iter().map(fixed).collect()
    }

    /// The file's shape with a batch of one, if nothing else is open. A list has no batch.
    pub fn usual_shape(&self) -> Option<Vec<usize>> {
        let shape = self.shape.as_ref()?;
        let extent = |(axis, extent): (usize, &Extent)| match extent {
            Extent::Fixed(extent) => Some(*extent),
            _ => (axis == 0 && shape.len() > 1).then_some(1),
        };
        shape.iter().enumerate().map(extent).collect()
    }

    pub fn allows(&self, shape: &[usize]) -> bool {
        let fits =
            |(declared, &given): (&Extent, &usize)| !matches!(declared, &Extent::Fixed(it) if it != given);
        self.shape.as_ref().is_none_or(|own| own.len() == shape.len() && own.iter().zip(shape).all(fits))
    }

    /// The type alone, such as `i64[batch,128]`.
    pub fn ty(&self) -> String {
        let element = self.element.dtype().map_or_else(|_| self.element.to_string(), |it| it.to_string());
        let extents = |shape: &Vec<Extent>| shape.iter().map(Extent::to_string).collect::<Vec<_>>().join(",");
        let tensor = format!("{element}[{}]", self.shape.as_ref().map_or("...".to_owned(), extents));
        let optional = if self.is_optional { "optional " } else { "" };
        match self.container {
            Container::Tensor => format!("{optional}{tensor}"),
            Container::Sequence => format!("{optional}sequence of {tensor}"),
            Container::Other => "neither a tensor nor a sequence of tensors".to_owned(),
        }
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => write!(f, "{extent}"),
            Self::Named(name) => write!(f, "{}", name.escape_debug()),
            Self::Unknown => write!(f, "?"),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.name, self.ty())
    }
}

#[derive(Default)]
pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    pub constants: Vec<(String, Constant)>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The names that it reads from the graphs around it.
    pub free: Vec<String>,
}

pub(crate) struct Function {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub nodes: Vec<Node>,
    /// Each attribute that it takes, and its default.
    pub attributes: Vec<(String, Option<Attribute>)>,
}

pub(crate) struct Node {
    /// Its type, after its domain unless that is the standard one: `Conv`, `com.microsoft.QGemm`.
    pub operator: String,
    /// The version of its domain.
    pub opset: i64,
    pub name: String,
    /// An empty name is an operand that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Vec<(String, Attribute)>,
}

impl Node {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes
            .iter()
            .filter_map(|(_, it)| if let Attribute::Graph(it) = it { Some(&**it) } else { None })
    }

    /// Every name that it or its subgraphs read.
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        let free = self.subgraphs().flat_map(|graph| &graph.free);
        self.inputs.iter().chain(free).filter(|name| !name.is_empty())
    }
}

/// Stored data. There is no tensor for an element type that no graph can hold.
pub(crate) struct Constant {
    pub element: Element,
    pub tensor: Option<Tensor>,
}

pub(crate) enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Constant),
    Graph(Box<Graph>),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    /// The attribute of this name that the enclosing function was called with.
    Reference(String),
    Other,
}
