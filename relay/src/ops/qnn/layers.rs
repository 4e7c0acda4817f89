//! Quantised forms of further layers.

use super::arithmetic::{require_parameters, require_product_parameters};
use super::functions::{requantize_to, requantized_bytes};
use super::{INTEGERS, centred, quantized_matmul, saturate};
use crate::ops::prelude::*;
use crate::ops::{
    BatchMatmul, Concatenate, ConvTranspose, ConvTransposeKind, Layout, Pool, PoolKind,
};

attributes! {
    /// Joins a tuple of tensors, each requantised from its own scale and zero point, which are tuples too.
    pub(crate) struct QuantizedConcatenate = "qnn.concatenate" {
        /// The axis.
        axis: i64 = 0,
    }
}

impl Operator for QuantizedConcatenate {
    fn relation(&self, solver: &mut Solver) -> Related {
        let is_tuple = matches!(solver.operand(0)?, Type::Tuple(_));
        require!(is_tuple, "its tensors must be given as a tuple");
        let parts = solver.tensor_list()?;
        require!(parts[0].dtype.is_int(), "it joins integers, but is given {}", parts[0]);
        for (operand, dtype) in [(1, DType::F32), (2, DType::I32)] {
            let expected = Type::tuple(vec![TensorType::scalar(dtype); parts.len()]);
            let found = solver.operand(operand)?;
            if found.any(&mut |part| matches!(part, Type::Unknown(_))) {
                return Err(TypeError::Unresolved { operand });
            } else if *found != expected {
                return Err(solver.wrong_operand(operand, &expected.to_string()));
            }
        }
        require_parameters(solver, 3, &TensorType::scalar(parts[0].dtype), -1)?;
        Concatenate { axis: self.axis }.relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let count = b.ty(operands[0]).tensors().len();
        b.compose(operands, |builder, [parts, scales, zeros, out_scale, out_zero]| {
            let requantized = |nth: usize| {
                let [q, scale, zero] = [parts, scales, zeros].map(|tuple| tuple.field(nth));
                q.apply_with(requantize_to(q.dtype()), &[scale, zero, out_scale, out_zero])
            };
            builder.concatenate(&(0..count).map(requantized).collect::<Vec<_>>(), self.axis)
        })
    }
}

attributes! {
    /// The products of `a - a_zero`, which is (B, M, K), and the transposes of `b - b_zero`, which is
    /// (B, N, K). The scales do not enter the value.
    pub(crate) struct QuantizedBatchMatmul = "qnn.batch_matmul" {
        /// The result's type.
        out_dtype: DType = DType::I32,
        /// It must be `False`.
        transpose_a: bool = false,
        /// It must be `True`.
        transpose_b: bool = true,
    }
}

impl Operator for QuantizedBatchMatmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        let Self { out_dtype, transpose_a, transpose_b } = *self;
        require!(
            !transpose_a && transpose_b,
            "only transpose_a=False with transpose_b=True is supported"
        );
        solver.integer_tensor(1)?;
        require_product_parameters(solver, &Dim::ONE)?;
        BatchMatmul { out_dtype: Some(out_dtype), transpose_a, transpose_b }.relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(&operands[..4], |_, [a, b, a_zero, b_zero]| {
            quantized_matmul([a, a_zero.reshape(&[])], [b, b_zero.reshape(&[])], true)
                .cast(self.out_dtype)
        })
    }
}

attributes! {
    /// `nn.conv2d_transpose` of `x - x_zero` and `weight - weight_zero`. The scales do not enter the value.
    pub(crate) struct QuantizedConvTranspose = "qnn.conv2d_transpose" {
        /// As for `nn.conv2d_transpose`.
        channels: Option<Dim> = None,
        /// As for `nn.conv2d_transpose`.
        kernel_size: Option<Vec<Dim>> = None,
        /// As for `nn.conv2d_transpose`.
        strides: Vec<i64> = Vec::new(),
        /// As for `nn.conv2d_transpose`.
        output_padding: Vec<Dim> = Vec::new(),
        /// As for `nn.conv2d_transpose`.
        padding: Vec<Dim> = Vec::new(),
        /// As for `nn.conv2d_transpose`.
        dilation: Vec<i64> = Vec::new(),
        /// As for `nn.conv2d_transpose`.
        groups: i64 = 1,
        /// As for `nn.conv2d_transpose`.
        data_layout: Option<String> = None,
        /// As for `nn.conv2d_transpose`.
        kernel_layout: Option<String> = None,
        /// As for `nn.conv2d_transpose`.
        out_layout: Option<String> = None,
        /// The result's type.
        out_dtype: DType = DType::I32,
    }
}

impl QuantizedConvTranspose {
    fn convolution(&self) -> ConvTranspose {
        let own = self.clone();
        ConvTranspose {
            kind: ConvTransposeKind::Conv2d,
            channels: own.channels,
            kernel_size: own.kernel_size,
            strides: own.strides,
            output_padding: own.output_padding,
            padding: own.padding,
            dilation: own.dilation,
            groups: own.groups,
            data_layout: own.data_layout,
            kernel_layout: own.kernel_layout,
            out_layout: own.out_layout,
            out_dtype: Some(own.out_dtype),
        }
    }

    fn kernel(&self) -> Result<Layout, TypeError> {
        self.convolution().layouts().map(|[_, kernel, _]| kernel)
    }
}

impl Operator for QuantizedConvTranspose {
    fn relation(&self, solver: &mut Solver) -> Related {
        let result = self.convolution().relation(solver)?;
        let weight = self.kernel()?.logical_shape(&solver.integer_tensor(1)?.shape);
        require_product_parameters(solver, if self.groups == 1 { &weight[1] } else { &Dim::ONE })?;
        Ok(result)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let kernel = self.kernel()?;
        b.try_compose(&operands[..4], |_, [x, weight, x_zero, weight_zero]| {
            let weight = centred(kernel.to_logical(weight), weight_zero.flatten().along(1, 4));
            Ok(centred(x, x_zero.reshape(&[]))
                .apply_with(self.convolution(), &[kernel.to_stored(weight)?]))
        })
    }
}

attributes! {
    /// `nn.avg_pool2d` of bytes that are first requantised. As in TVM, the mean is truncated, and
    /// padding that is counted is the integer 0.
    pub(crate) struct QuantizedAveragePool = "qnn.avg_pool2d" {
        /// As for `nn.avg_pool2d`.
        pool_size: Vec<Dim>,
        /// As for `nn.avg_pool2d`.
        strides: Vec<i64> = Vec::new(),
        /// As for `nn.avg_pool2d`.
        dilation: Vec<i64> = Vec::new(),
        /// As for `nn.avg_pool2d`.
        padding: Vec<Dim> = Vec::new(),
        /// As for `nn.avg_pool2d`.
        layout: Option<String> = None,
        /// As for `nn.avg_pool2d`.
        out_layout: Option<String> = None,
        /// As for `nn.avg_pool2d`.
        ceil_mode: bool = false,
        /// As for `nn.avg_pool2d`.
        count_include_pad: bool = false,
    }
}

impl QuantizedAveragePool {
    fn pool(&self) -> Pool {
        let own = self.clone();
        Pool {
            kind: PoolKind::Average2d,
            pool_size: own.pool_size,
            strides: own.strides,
            dilation: own.dilation,
            padding: own.padding,
            layout: own.layout,
            out_layout: own.out_layout,
            ceil_mode: own.ceil_mode,
            count_include_pad: own.count_include_pad,
        }
    }
}

impl Operator for QuantizedAveragePool {
    fn relation(&self, solver: &mut Solver) -> Related {
        requantized_bytes(solver)?;
        self.pool().relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [q, scale, zero, out_scale, out_zero]| {
            let moved =
                q.apply_with(requantize_to(DType::I32), &[scale, zero, out_scale, out_zero]);
            saturate(moved.apply(self.pool()), q.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    let definitions = [
        Definition::new::<QuantizedConcatenate>("qnn.concatenate(tensors, scales, zeros, out_scale, out_zero)")
            .gives("qnn.concatenate(([3u8, 200u8], [7u8]), (1f, 0.5f), (1, 2), 0.5f, 2)", "[6u8, 255u8, 7u8]"),
        Definition::new::<QuantizedBatchMatmul>("qnn.batch_matmul(a, b, a_zero, b_zero, a_scale, b_scale)")
            .gives(r#"qnn.batch_matmul([[[3i8, 5i8]]], [[[4i8, 6i8], [1i8, -2i8]]], 1, 2, 1f, 1f, out_dtype="int32", transpose_b=True)"#, "[[[20, -18]]]"),
        Definition::new::<QuantizedConvTranspose>("qnn.conv2d_transpose(x, weight, x_zero, weight_zero, x_scale, weight_scale)")
            .gives(r#"qnn.conv2d_transpose([[[[3u8, 5u8]]]], [[[[4u8, 0u8]]]], 1, 2, 1f, 1f, channels=1, kernel_size=[1, 2], out_dtype="int32")"#, "[[[[4, 4, -8]]]]"),
        Definition::new::<QuantizedAveragePool>("qnn.avg_pool2d(q, scale, zero, out_scale, out_zero)")
            .gives("qnn.avg_pool2d([[[[3u8, 6u8, 250u8]]]], 1f, 1, 0.25f, 2, pool_size=[1, 2])", "[[[[16u8, 255u8]]]]"),
    ];
    definitions.into_iter().for_each(|one| registry.add(one.not_differentiable(INTEGERS)));
}
