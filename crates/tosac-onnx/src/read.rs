//! From the bytes of a file to a [`Model`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;
use tosac_ir::{DType, FileBytes, Tensor, TensorType, limits};
use tosac_legalize::sizes;

use crate::external::ExternalData;
use crate::model::{Attribute, Constant, Function, Graph, Node};
use crate::{Container, Element, Error, Extent, Metadata, Model, Port, Result, ensure, invalid, proto};

/// The versions of the standard operators that are read.
pub const OPSETS: RangeInclusive<i64> = 7..=26;
/// Nodes, attributes, tensors, inputs and outputs in one file.
const MAX_MESSAGES: usize = 1 << 21;
/// Attributes of one node.
const MAX_ATTRIBUTES: usize = 64;

/// Whether a file begins as every writer of ONNX begins one: with a small version of the format, and another field.
pub fn is_onnx(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..=64, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}

impl Model {
    /// Reads the content of an .onnx file. Weights in other files are looked for beside `path`.
    pub fn read(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        let external = ExternalData::beside(path);
        let mut reader = Reader { external, file_bytes: bytes.len(), tensor_bytes: 0, messages: 0, depth: 0 };
        let model: proto::Model = reader.decode(bytes)?;
        let Some(graph) = model.graph else { invalid!("the model has no graph") };
        let (graph, opsets) = (reader.decode::<proto::Graph>(graph)?, opsets(model.opset_import));
        let metadata = Metadata {
            opset: opsets.get("").copied().unwrap_or(0),
            producer: model.producer_name,
            domain: model.domain,
            version: model.model_version,
            description: model.doc_string,
            graph_name: graph.name.clone(),
            graph_description: graph.doc_string.clone(),
            properties: model.metadata_props.into_iter().map(|entry| (entry.key, entry.value)).collect(),
        };
        let graph = reader.graph(graph, &opsets)?;
        if let Some(name) = graph.free.first() {
            invalid!("{name:?} is not an input, a constant or the result of an earlier operator");
        }
        let functions = model.functions.into_iter().map(|it| reader.function(it, &opsets));
        let functions = functions.collect::<Result<_>>()?;
        let bytes = reader.source_bytes();
        Ok(Self { metadata, graph, functions, bytes, files: reader.external.into_mapped() })
    }

    /// As [`Self::read`]. Weights stay in a file that is mapped: see [`Self::check_unchanged`].
    pub fn read_file(file: FileBytes, path: Option<&Path>) -> Result<Self> {
        let mut model = Self::read(Bytes::from_owner(file.clone()), path)?;
        model.files.extend(Some(file).filter(FileBytes::is_mapped));
        Ok(model)
    }

    /// Fails if a file that holds the weights has been written to. Ask before compiling, and again afterwards.
    pub fn check_unchanged(&self) -> std::io::Result<()> {
        self.files.iter().try_for_each(FileBytes::check_unchanged)
    }
}

type Opsets = HashMap<String, i64>;

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

fn opsets(imports: Vec<proto::Opset>) -> Opsets {
    imports.into_iter().map(|import| (domain(&import.domain).to_owned(), import.version)).collect()
}

fn full_name(of_domain: &str, name: &str, overload: &str) -> String {
    let parts = [domain(of_domain), name, overload].into_iter().filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join(".").escape_debug().to_string()
}

struct Reader<'a> {
    external: ExternalData<'a>,
    file_bytes: usize,
    tensor_bytes: usize,
    messages: usize,
    depth: usize,
}

impl Reader<'_> {
    fn source_bytes(&self) -> usize {
        self.file_bytes.saturating_add(self.external.bytes)
    }

    fn decode<M: Message + Default>(&mut self, bytes: Bytes) -> Result<M> {
        self.messages += 1;
        ensure!(self.messages <= MAX_MESSAGES, "the limit is {MAX_MESSAGES} nodes, attributes and tensors");
        M::decode(bytes).map_err(|error| Error::invalid(format!("the file is truncated or corrupt: {error}")))
    }

    fn graph(&mut self, graph: proto::Graph, opsets: &Opsets) -> Result<Graph> {
        let mut constants =
            graph.initializer.into_iter().map(|it| self.tensor(it)).collect::<Result<Vec<_>>>()?;
        for sparse in graph.sparse_initializer {
            constants.push(self.sparse_tensor(sparse)?);
        }
        let mut ports =
            |ports: Vec<Bytes>| ports.into_iter().map(|it| self.port(it)).collect::<Result<Vec<_>>>();
        let (mut inputs, outputs) = (ports(graph.input)?, ports(graph.output)?);
        let nodes = self.nodes(graph.node, opsets)?;

        let mut defined: HashSet<&String> = constants.iter().map(|(name, _)| name).collect();
        inputs.iter_mut().for_each(|input| input.has_default = defined.contains(&input.name));
        defined.extend(inputs.iter().map(|input| &input.name));
        let nodes = in_running_order(nodes, &defined);
        let mut free = BTreeSet::new();
        for node in &nodes {
            free.extend(node.reads().filter(|name| !defined.contains(name)).cloned());
            defined.extend(&node.outputs);
        }
        free.extend(outputs.iter().map(|output| &output.name).filter(|it| !defined.contains(it)).cloned());
        Ok(Graph { nodes, constants, inputs, outputs, free: free.into_iter().collect() })
    }

    fn function(&mut self, bytes: Bytes, outer: &Opsets) -> Result<(String, Function)> {
        let function: proto::Function = self.decode(bytes)?;
        let name = full_name(&function.domain, &function.name, &function.overload);
        let opsets = outer.clone().into_iter().chain(opsets(function.opset_import)).collect();
        let mut attributes: Vec<_> = function.attribute.into_iter().map(|name| (name, None)).collect();
        for default in function.attribute_proto {
            let (name, default) = self.attribute(default, &opsets)?;
            attributes.push((name, Some(default)));
        }
        let nodes =
            self.nodes(function.node, &opsets).map_err(|error| error.at(format!("function {name}")))?;
        Ok((name, Function { inputs: function.input, outputs: function.output, nodes, attributes }))
    }

    fn nodes(&mut self, nodes: Vec<Bytes>, opsets: &Opsets) -> Result<Vec<Node>> {
        let read = |(index, node)| self.node(node, opsets).map_err(|it| it.at(format!("operator {index}")));
        nodes.into_iter().enumerate().map(read).collect()
    }

    fn node(&mut self, bytes: Bytes, opsets: &Opsets) -> Result<Node> {
        let node: proto::Node = self.decode(bytes)?;
        ensure!(node.attribute.len() <= MAX_ATTRIBUTES, "the limit is {MAX_ATTRIBUTES} attributes");
        Ok(Node {
            operator: full_name(&node.domain, &node.op_type, &node.overload),
            opset: opsets.get(domain(&node.domain)).copied().unwrap_or(0),
            name: if node.name.is_empty() {
                node.output.first().cloned().unwrap_or_default()
            } else {
                node.name
            },
            inputs: node.input,
            outputs: node.output,
            attributes: node
                .attribute
                .into_iter()
                .map(|it| self.attribute(it, opsets))
                .collect::<Result<_>>()?,
        })
    }

    fn attribute(&mut self, bytes: Bytes, opsets: &Opsets) -> Result<(String, Attribute)> {
        let attribute: proto::Attribute = self.decode(bytes)?;
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        let value = match attribute.kind {
            _ if !attribute.ref_attr_name.is_empty() => Attribute::Reference(attribute.ref_attr_name),
            1 => Attribute::Float(attribute.f),
            2 => Attribute::Int(attribute.i),
            3 => Attribute::Text(text(&attribute.s)),
            4 => Attribute::Tensor(self.tensor(attribute.t)?.1),
            5 => {
                ensure!(self.depth < limits::MAX_NESTING, "subgraphs nest more than {} deep", self.depth);
                self.depth += 1;
                let graph = self.decode(attribute.g)?;
                let graph = self.graph(graph, opsets)?;
                self.depth -= 1;
                Attribute::Graph(Box::new(graph))
            }
            6 => Attribute::Floats(attribute.floats),
            7 => Attribute::Ints(attribute.ints),
            8 => Attribute::Texts(attribute.strings.iter().map(text).collect()),
            11 => Attribute::Tensor(self.sparse_tensor(attribute.sparse_tensor)?.1),
            _ => Attribute::Other,
        };
        Ok((attribute.name, value))
    }

    fn port(&mut self, bytes: Bytes) -> Result<Port> {
        let proto::ValueInfo { name, ty } = self.decode(bytes)?;
        let (mut ty, mut container) = (ty.unwrap_or_default(), Container::Tensor);
        let is_optional = ty.optional.is_some();
        if let Some(optional) = ty.optional {
            ty = optional.inner.unwrap_or_default();
        }
        if let Some(sequence) = ty.sequence {
            (ty, container) = (sequence.inner.unwrap_or_default(), Container::Sequence);
        }
        let Some(proto::TensorType { elem_type, shape }) = ty.tensor else {
            let (container, element) = (Container::Other, Element::UNDEFINED);
            return Ok(Port { name, container, is_optional, element, shape: None, has_default: false });
        };
        let extent = |dimension: proto::Dimension| match dimension.value.map(usize::try_from) {
            Some(Ok(extent)) => Extent::Fixed(extent),
            _ if dimension.param.is_empty() => Extent::Unknown,
            _ => Extent::Named(dimension.param),
        };
        let shape = shape.map(|shape| shape.dim.into_iter().map(extent).collect());
        Ok(Port {
            name,
            container,
            is_optional,
            element: Element(elem_type.into()),
            shape,
            has_default: false,
        })
    }

    /// Counts a tensor, unless those so far are out of all proportion to the files that they came from.
    fn reserve(&mut self, ty: &TensorType) -> Result<()> {
        self.tensor_bytes = self.tensor_bytes.saturating_add(ty.bytes());
        ensure!(
            self.tensor_bytes <= self.source_bytes().saturating_mul(64).saturating_add(256 << 20),
            "with {ty}, the constants pass the limit of 256 MiB plus 64 times the size of the files"
        );
        Ok(())
    }

    fn tensor(&mut self, bytes: Bytes) -> Result<(String, Constant)> {
        let stored: proto::Tensor = self.decode(bytes)?;
        let element = Element(stored.data_type.into());
        let tensor = element.holder().ok().map(|dtype| self.elements(&stored, element, dtype)).transpose();
        let tensor = tensor.map_err(|error| error.at(format!("tensor {:?}", stored.name)))?;
        Ok((stored.name, Constant { element, tensor }))
    }

    fn elements(&mut self, stored: &proto::Tensor, element: Element, dtype: DType) -> Result<Tensor> {
        let ty = TensorType::new(dtype, sizes(&stored.dims, "an extent")?);
        ty.check()?;
        let Some(bits) = element.narrow_bits() else {
            return self.stored_bytes(stored, ty);
        };
        let packed =
            self.stored_bytes(stored, TensorType::new(DType::U8, [(ty.elements() * bits).div_ceil(8)]))?;
        self.reserve(&ty)?;
        Ok(Tensor::unpacked(ty, packed, bits as u32))
    }

    /// The data of `ty`, from whichever of its places a tensor uses.
    fn stored_bytes(&mut self, stored: &proto::Tensor, ty: TensorType) -> Result<Tensor> {
        if stored.data_location == 1 {
            // Opening the file raises the limit, so the tensor is found before it is counted.
            self.external.find(&stored.external_data, ty.bytes())?;
            self.reserve(&ty)?;
            let bytes = self.external.find(&stored.external_data, ty.bytes())?;
            return Ok(Tensor::from_bytes(ty, bytes)?);
        }
        if let Some(raw) = &stored.raw_data {
            ensure!(raw.len() == ty.bytes(), "it has {} bytes of data; {ty} needs {}", raw.len(), ty.bytes());
            self.reserve(&ty)?;
            return Ok(Tensor::from_bytes(ty, raw)?);
        }
        let count = match ty.dtype {
            DType::F32 => stored.float_data.len(),
            DType::I64 => stored.int64_data.len(),
            DType::U32 => stored.uint64_data.len(),
            _ => stored.int32_data.len(),
        };
        ensure!(count == ty.elements(), "it has {count} elements; {ty} needs {}", ty.elements());
        let small = stored.int32_data.iter().map(|&bits| bits.into());
        Ok(match ty.dtype {
            DType::F32 => Tensor::from_slice(ty, &stored.float_data),
            DType::I64 => Tensor::from_slice(ty, &stored.int64_data),
            DType::U32 => Tensor::from_ints(ty, stored.uint64_data.iter().map(|&bits| bits as i64)),
            DType::F16 | DType::BF16 => Tensor::from_ints(ty.with_dtype(DType::U16), small).bitcast(ty.dtype),
            _ => Tensor::from_ints(ty, small),
        })
    }

    fn sparse_tensor(&mut self, bytes: Bytes) -> Result<(String, Constant)> {
        let sparse: proto::SparseTensor = self.decode(bytes)?;
        let ((name, values), (_, indices)) = (self.tensor(sparse.values)?, self.tensor(sparse.indices)?);
        let (Some(listed), Some(indices)) = (&values.tensor, indices.tensor) else {
            return Ok((name, Constant { tensor: None, ..values }));
        };
        let ty = TensorType::new(listed.dtype(), sizes(&sparse.dims, "an extent")?);
        ty.check()?;
        // Each index is either a position or a row of coordinates.
        let extents = if indices.shape().len() == 2 { ty.shape.clone() } else { vec![ty.elements()] };
        let fits = !extents.is_empty() && indices.elements() == listed.elements() * extents.len();
        ensure!(fits, "sparse tensor {name:?} has indices of {} for {}", indices.ty(), listed.ty());
        self.reserve(&ty)?;
        let (size, mut dense) = (ty.dtype.size(), Tensor::zeros(ty));
        let bytes = dense.bytes_mut();
        for (coordinates, value) in indices.ints().chunks(extents.len()).zip(listed.bytes().chunks(size)) {
            let mut position = 0;
            for (&index, &extent) in coordinates.iter().zip(&extents) {
                ensure!((0..extent as i64).contains(&index), "sparse tensor {name:?} has the index {index}");
                position = position * extent + index as usize;
            }
            bytes[position * size..][..size].copy_from_slice(value);
        }
        Ok((name, Constant { tensor: Some(dense), ..values }))
    }
}

/// The standard asks for nodes in an order that can run, but ONNX Runtime does not, and some of its tools write
/// them in none. A file that keeps the rule keeps its order. Nodes in a cycle come last.
fn in_running_order(nodes: Vec<Node>, given: &HashSet<&String>) -> Vec<Node> {
    let results = nodes.iter().enumerate().flat_map(|(at, node)| node.outputs.iter().map(move |it| (it, at)));
    let producers: HashMap<&String, usize> = results.filter(|(name, _)| !given.contains(name)).collect();
    let (mut waits, mut users) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (at, node) in nodes.iter().enumerate() {
        for &producer in node.reads().filter_map(|name| producers.get(name)) {
            waits[at] += 1;
            users[producer].push(at);
        }
    }
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&at| waits[at] == 0).collect();
    let (mut turns, mut turn) = (vec![usize::MAX; nodes.len()], 0);
    while let Some(at) = ready.pop_first() {
        (turns[at], turn) = (turn, turn + 1);
        for &user in &users[at] {
            waits[user] -= 1;
            if waits[user] == 0 {
                ready.insert(user);
            }
        }
    }
    let mut ordered: Vec<(usize, Node)> = turns.into_iter().zip(nodes).collect();
    ordered.sort_by_key(|(turn, _)| *turn);
    ordered.into_iter().map(|(_, node)| node).collect()
}
