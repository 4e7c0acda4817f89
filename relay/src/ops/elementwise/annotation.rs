//! Operators that give their operand back: notes for the passes.

use crate::ops::prelude::*;

keywords! {
    /// The operators that change nothing.
    pub(crate) enum AnnotationKind {
        /// x itself.
        Copy = "copy",
        /// x itself. TVM's quantiser marks a cast with it.
        CastHint = "annotation.cast_hint",
        /// x itself. It marks where another compiler's part of a program begins.
        CompilerBegin = "annotation.compiler_begin",
        /// x itself. It marks where another compiler's part of a program ends.
        CompilerEnd = "annotation.compiler_end",
        /// x itself: everything runs on the CPU.
        OnDevice = "on_device",
        /// x itself: everything runs on the CPU.
        DeviceCopy = "device_copy",
    }
}

attributes! {
    /// Gives its operand back, whatever its type.
    pub(crate) struct Annotation = kind: AnnotationKind {
        /// Has no effect.
        dtype: AttributeValue = AttributeValue::None,
        /// Has no effect.
        compiler: AttributeValue = AttributeValue::None,
        /// Has no effect.
        virtual_device: AttributeValue = AttributeValue::None,
        /// Has no effect.
        constrain_result: AttributeValue = AttributeValue::None,
        /// Has no effect.
        constrain_body: AttributeValue = AttributeValue::None,
        /// Has no effect.
        device_type: AttributeValue = AttributeValue::None,
        /// Has no effect.
        is_fixed: AttributeValue = AttributeValue::None,
        /// Has no effect.
        src_virtual_device: AttributeValue = AttributeValue::None,
        /// Has no effect.
        dst_virtual_device: AttributeValue = AttributeValue::None,
        /// Has no effect.
        src_dev_type: AttributeValue = AttributeValue::None,
        /// Has no effect.
        dst_dev_type: AttributeValue = AttributeValue::None,
    }
}

impl Operator for Annotation {
    fn relation(&self, solver: &mut Solver) -> Related {
        let ty = solver.operand(0)?;
        if ty.is_first_order() { Ok(ty.clone()) } else { Err(solver.wrong_operand(0, "tensors")) }
    }

    fn expand(&self, _: &mut Builder, operands: &[NodeId]) -> Built {
        Ok(Some(operands[0]))
    }
}

attributes! {
    /// x itself. Nothing is fused across it.
    pub struct StopFusion = "annotation.stop_fusion" {}
}

impl Operator for StopFusion {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor_like_result(0)?.into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each("stop_fusion", &results[0], |i| operands[0].at(i))
    }

    fn gradient(&self, _: &mut Builder, call: Backward, _: usize) -> Built {
        Ok(Some(call.gradient))
    }
}

attributes! {
    /// x itself, taken to be a constant when differentiating.
    pub struct StopGradient = "stop_gradient" {}
}

impl Operator for StopGradient {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor_like_result(0)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        Ok(b.is_expanding().then_some(operands[0]))
    }

    fn gradient(&self, _: &mut Builder, _: Backward, _: usize) -> Built {
        Ok(None)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<StopGradient>("stop_gradient(x)")
            .not_differentiable("it passes none on, which is its purpose")
            .gives("stop_gradient([1f, 2f])", "[1f, 2f]"),
    );
    for kind in AnnotationKind::ALL {
        let name = kind.keyword();
        let mut definition = Definition::new::<Annotation>(&format!("{name}(x)")).doc(kind.doc());
        definition.fields.clear();
        registry.add(definition.gives(&format!("{name}([1f, 2f])"), "[1f, 2f]"));
    }
    registry.add(
        Definition::new::<StopFusion>("annotation.stop_fusion(x)")
            .gives("annotation.stop_fusion([1f, 2f])", "[1f, 2f]"),
    );
}
