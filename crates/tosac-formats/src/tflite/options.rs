//! The options of built-in operators, by the schema's names.
//!
//! An option that is set may change what an operator means. So the legalizer notes which ones it reads, and refuses
//! an operator that has set another.

use super::Result;
use crate::flatbuffer::{Number, Table};

#[derive(Clone, Copy, Debug)]
struct Field {
    name: &'static str,
    /// The bytes of a number, or 0 for a vector or a string.
    size: usize,
    default: u8,
    /// It may go unread: it repeats what the operands say, is a hint, or is for other types than the operator's.
    is_optional: bool,
}

const fn field(name: &'static str, size: usize) -> Field {
    Field { name, size, default: 0, is_optional: false }
}

const fn byte(name: &'static str) -> Field {
    field(name, 1)
}

const fn word(name: &'static str) -> Field {
    field(name, 4)
}

const fn list(name: &'static str) -> Field {
    field(name, 0)
}

impl Field {
    const fn or_one(self) -> Self {
        Self { default: 1, ..self }
    }

    const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }
}

/// Which table an operator has: its type in the first or the second of the schema's two unions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    First(u8),
    Second(u8),
}

use Kind::{First, Second};

const PADDING: Field = byte("padding");
const STRIDE_W: Field = word("stride_w");
const STRIDE_H: Field = word("stride_h");
const DILATION_W: Field = word("dilation_w_factor").or_one();
const DILATION_H: Field = word("dilation_h_factor").or_one();
const ACTIVATION: Field = byte("fused_activation_function");
const BIAS_TYPE: Field = byte("quantized_bias_type").optional();
const ASYMMETRIC: Field = byte("asymmetric_quantize_inputs").optional();
const POWERS_OF_TWO: Field = byte("pot_scale_int16").or_one().optional();
const CELL_CLIP: Field = word("cell_clip");
const PROJECTION_CLIP: Field = word("proj_clip");
const TIME_MAJOR: Field = byte("time_major");
const MERGE: Field = byte("merge_outputs");
const ALIGN_CORNERS: Field = byte("align_corners");
const HALF_PIXEL: Field = byte("half_pixel_centers");
const AXIS: Field = word("axis");
const INDEX_AXIS: Field = field("index_vector_dim", 8);
const SORTED: Field = byte("indices_are_sorted").optional();

/// The table that an operator takes, with its fields in the schema's order.
#[rustfmt::skip]
fn schema(operator: &str) -> Option<(Kind, &'static [Field])> {
    macro_rules! table {
        ($kind:expr, $($field:expr),*) => { ($kind, const { &[$($field),*] }) };
    }
    Some(match operator {
        "ADD" => table!(First(11), ACTIVATION, POWERS_OF_TWO),
        "ARG_MAX" => table!(First(40), byte("output_type").optional()),
        "ARG_MIN" => table!(First(57), byte("output_type").optional()),
        "AVERAGE_POOL_2D" | "L2_POOL_2D" | "MAX_POOL_2D" => table!(
            First(5), PADDING, STRIDE_W, STRIDE_H, word("filter_width"), word("filter_height"), ACTIVATION
        ),
        "BATCH_MATMUL" => table!(First(101), byte("adj_x"), byte("adj_y"), ASYMMETRIC),
        "BIDIRECTIONAL_SEQUENCE_LSTM" => table!(
            First(69), ACTIVATION, CELL_CLIP, PROJECTION_CLIP, MERGE, TIME_MAJOR.or_one(), ASYMMETRIC
        ),
        "BIDIRECTIONAL_SEQUENCE_RNN" => table!(First(70), TIME_MAJOR, ACTIVATION, MERGE, ASYMMETRIC),
        "BUCKETIZE" => table!(First(115), list("boundaries")),
        "CALL_ONCE" => table!(First(103), word("init_subgraph_index")),
        "CAST" => table!(First(37), byte("in_data_type").optional(), byte("out_data_type").optional()),
        "CONCATENATION" => table!(First(10), AXIS, ACTIVATION),
        "CONV_2D" => table!(First(1), PADDING, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_W, DILATION_H, BIAS_TYPE),
        "CONV_3D" | "CONV_3D_TRANSPOSE" => table!(
            First(106), PADDING, word("stride_d"), STRIDE_W, STRIDE_H, ACTIVATION,
            word("dilation_d_factor").or_one(), DILATION_W, DILATION_H
        ),
        "CUMSUM" => table!(First(102), byte("exclusive"), byte("reverse")),
        "DEPTHWISE_CONV_2D" => table!(
            First(2), PADDING, STRIDE_W, STRIDE_H, word("depth_multiplier").optional(), ACTIVATION,
            DILATION_W, DILATION_H
        ),
        "DEPTH_TO_SPACE" => table!(First(94), word("block_size")),
        "DIV" => table!(First(29), ACTIVATION),
        "FAKE_QUANT" => table!(First(58), word("min"), word("max"), word("num_bits"), byte("narrow_range")),
        "FULLY_CONNECTED" => table!(
            First(8), ACTIVATION, byte("weights_format"), byte("keep_num_dims"), ASYMMETRIC, BIAS_TYPE,
            list("quant_spec")
        ),
        "GATHER" => table!(First(23), AXIS, word("batch_dims")),
        "GELU" => table!(First(116), byte("approximate")),
        "IF" => table!(First(92), word("then_subgraph_index"), word("else_subgraph_index")),
        "L2_NORMALIZATION" => table!(First(12), ACTIVATION),
        "LEAKY_RELU" => table!(First(75), word("alpha")),
        "LOCAL_RESPONSE_NORMALIZATION" => table!(First(13), word("radius"), word("bias"), word("alpha"), word("beta")),
        "LSTM" => table!(First(14), ACTIVATION, CELL_CLIP, PROJECTION_CLIP, byte("kernel_type"), ASYMMETRIC),
        "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_ANY" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_PROD" => table!(
            First(27), byte("keep_dims")
        ),
        "MIRROR_PAD" => table!(First(77), byte("mode")),
        "MUL" => table!(First(21), ACTIVATION),
        "ONE_HOT" => table!(First(61), AXIS),
        "PACK" => table!(First(59), word("values_count").optional(), AXIS),
        "RESHAPE" => table!(First(17), list("new_shape").optional()),
        "RESIZE_BILINEAR" => table!(
            First(15), word("new_height").optional(), word("new_width").optional(), ALIGN_CORNERS, HALF_PIXEL
        ),
        "RESIZE_NEAREST_NEIGHBOR" => table!(First(74), ALIGN_CORNERS, HALF_PIXEL),
        "REVERSE_SEQUENCE" => table!(First(87), word("seq_dim"), word("batch_dim")),
        "RNN" => table!(First(7), ACTIVATION, ASYMMETRIC),
        "SHAPE" => table!(First(55), byte("out_type").optional()),
        "SOFTMAX" => table!(First(9), word("beta")),
        "SPACE_TO_DEPTH" => table!(First(19), word("block_size")),
        "SPARSE_TO_DENSE" => table!(First(50), byte("validate_indices").optional()),
        "SPLIT" => table!(First(35), word("num_splits").optional()),
        "SPLIT_V" => table!(First(79), word("num_splits").optional()),
        "SQUEEZE" => table!(First(30), list("squeeze_dims")),
        "STABLEHLO_CASE" => table!(Second(23), list("branch_subgraph_indices")),
        // The subgraph says all that the name and the attributes do.
        "STABLEHLO_COMPOSITE" => table!(
            Second(21), list("name").optional(), word("decomposition_subgraph_index"),
            list("composite_attributes").optional(), byte("composite_attributes_format").optional(),
            word("version").optional()
        ),
        "STABLEHLO_GATHER" => table!(
            Second(16), list("offset_dims"), list("collapsed_slice_dims"), list("start_index_map"), INDEX_AXIS,
            list("slice_sizes"), SORTED
        ),
        "STABLEHLO_PAD" => table!(
            Second(10), list("edge_padding_low"), list("edge_padding_high"), list("interior_padding")
        ),
        "STABLEHLO_REDUCE_WINDOW" => table!(
            Second(13), list("window_dimensions"), list("window_strides"), list("base_dilations"),
            list("window_dilations"), list("padding"), word("body_subgraph_index")
        ),
        "STABLEHLO_SCATTER" => table!(
            Second(7), SORTED, list("update_window_dims"), list("inserted_window_dims"),
            list("scatter_dims_to_operand_dims"), INDEX_AXIS, byte("unique_indices").optional(),
            word("update_computation_subgraph_index")
        ),
        "STRIDED_SLICE" => table!(
            First(32), word("begin_mask"), word("end_mask"), word("ellipsis_mask"), word("new_axis_mask"),
            word("shrink_axis_mask"), byte("offset")
        ),
        "SUB" => table!(First(28), ACTIVATION, POWERS_OF_TWO),
        "SVDF" => table!(First(6), word("rank"), ACTIVATION, ASYMMETRIC),
        "TRANSPOSE_CONV" => table!(First(49), PADDING, STRIDE_W, STRIDE_H, ACTIVATION, BIAS_TYPE),
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => table!(
            First(71), ACTIVATION, CELL_CLIP, PROJECTION_CLIP, TIME_MAJOR, ASYMMETRIC,
            byte("diagonal_recurrent_tensors").optional()
        ),
        "UNIDIRECTIONAL_SEQUENCE_RNN" => table!(First(31), TIME_MAJOR, ACTIVATION, ASYMMETRIC),
        "UNPACK" => table!(First(64), word("num").optional(), AXIS),
        "VAR_HANDLE" => table!(First(111), list("container"), list("shared_name")),
        "WHILE" => table!(First(93), word("cond_subgraph_index"), word("body_subgraph_index")),
        _ => return None,
    })
}

/// The options of one operator.
#[derive(Clone, Copy, Debug, Default)]
pub struct OptionTable<'a> {
    table: Table<'a>,
    fields: &'static [Field],
}

impl<'a> OptionTable<'a> {
    /// `None` if `found` is a table for other operators than this one, and holds something.
    pub fn new(operator: &str, found: Option<(Kind, Table<'a>)>) -> Option<Self> {
        let (expected, fields) = schema(operator).unzip();
        let table = match found {
            Some((kind, table)) if expected.is_none_or(|expected| expected == kind) => table,
            Some((_, table)) if table.first_field_from(0).is_some() => return None,
            _ => Table::default(),
        };
        Some(Self { table, fields: fields.unwrap_or_default() })
    }

    pub fn is_present(self) -> bool {
        self.table.is_present()
    }

    pub fn has(self, name: &str) -> bool {
        self.fields.iter().any(|field| field.name == name)
    }

    /// The number of a field, which the operator must have.
    pub fn position(self, name: &str) -> usize {
        self.fields.iter().position(|field| field.name == name).unwrap_or_else(|| panic!("no option {name}"))
    }

    pub fn number<T: Number>(self, name: &str) -> Result<T> {
        let position = self.position(name);
        debug_assert_eq!(self.fields[position].size, size_of::<T>(), "the size of {name}");
        let default = u64::from(self.fields[position].default).to_le_bytes();
        Ok(self.table.number(position, T::decode(&default[..size_of::<T>()]))?)
    }

    pub fn vector<T: Number>(self, name: &str) -> Result<crate::flatbuffer::Vector<'a, T>> {
        Ok(self.table.vector(self.position(name))?)
    }

    /// The first option that is set, though its bit in `read` is not.
    pub fn first_unread(self, read: u32) -> Result<Option<String>> {
        for (position, field) in self.fields.iter().enumerate() {
            let is_set = match field.size {
                _ if field.is_optional || read >> position & 1 == 1 => false,
                0 => !self.table.bytes(position)?.is_empty(),
                1 => self.table.number(position, field.default)? != field.default,
                4 => self.table.number(position, u32::from(field.default))? != field.default.into(),
                _ => self.table.number(position, u64::from(field.default))? != field.default.into(),
            };
            if is_set {
                return Ok(Some(format!("the option {}", field.name)));
            }
        }
        Ok(self
            .table
            .first_field_from(self.fields.len())
            .map(|number| format!("unknown field {number} of its options")))
    }
}
