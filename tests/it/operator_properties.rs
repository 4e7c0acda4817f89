//! The passes treat a user's operator by what it says of itself.

use tenon::ir::{self, Access, Fusion, TypeError};
use tenon::{
    Array, Backend, DType, Model, Options, Registry, Stage, TensorType, Type, te, testing,
};

ir::attributes! {
    /// Each element less the first one along an axis.
    pub struct Rebase = "my.rebase" {
        /// The axis.
        axis: usize,
        /// Whether it offers itself for other layouts.
        moves: bool = true,
        /// Whether it wants its operand in memory.
        stores: bool = false,
        /// Whether it wrongly keeps its axis in other layouts.
        errs: bool = false,
    }
}

impl ir::Operator for Rebase {
    fn relation(&self, solver: &mut ir::Solver) -> Result<Type, TypeError> {
        Ok(solver.tensor(0)?.clone().into())
    }

    fn compute(&self, x: &[te::Tensor], _: &[TensorType]) -> Result<Vec<te::Tensor>, TypeError> {
        let x = &x[0];
        Ok(vec![te::compute("rebase", x.shape(), x.dtype(), |i| {
            let mut first = i.to_vec();
            first[self.axis] = te::Index::ZERO;
            x.at(i) - x.at(&first)
        })])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn access(&self, _: usize) -> Access {
        if self.stores { Access::Stored } else { Access::Once }
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<ir::Op> {
        if !self.moves {
            return None;
        } else if self.errs {
            return Some(self.clone().into());
        }
        let axis = order.iter().position(|&axis| axis == self.axis)?;
        Some(Self { axis, ..self.clone() }.into())
    }
}

/// The fused program, once its results have been found equal to the interpreter's.
fn fused(text: &str, shapes: &[&[usize]]) -> String {
    let mut registry = Registry::new();
    registry.add(ir::Definition::new::<Rebase>("my.rebase(x)"));
    let model = Model::parse_with(text, &registry).unwrap();
    // Sums of small whole numbers are exact in any order.
    let whole = |position: usize| ((position * position % 7) as f32 - 3.0).into();
    let inputs: Vec<Array> =
        shapes.iter().map(|shape| Array::from_fn(DType::F32, shape, whole).unwrap()).collect();
    let run = |backend| model.compile(&Options::new().backend(backend)).unwrap().run(&inputs);
    assert_eq!(run(Backend::Jit).unwrap(), run(Backend::Interpreter).unwrap());
    model.show(Stage::Fused, &Options::new()).unwrap()
}

#[test]
fn an_operator_that_can_be_transposed_keeps_the_channels_last() {
    let between_convolutions = |moves: &str| {
        let text = format!(
            "fn (%x: Tensor[(1, 16, 5, 6), float32], %w: Tensor[(16, 16, 1, 1), float32]) {{
                nn.conv2d(my.rebase(nn.conv2d(%x, %w), axis=1, moves={moves}), %w)
            }}"
        );
        fused(&text, &[&[1, 16, 5, 6], &[16, 16, 1, 1]])
    };
    let (kept, lost) = (between_convolutions("True"), between_convolutions("False"));
    assert!(kept.contains("axis=3") && lost.contains("axis=1"), "{kept}\n{lost}");
    assert_eq!(kept.matches("transpose(").count() + 2, lost.matches("transpose(").count());
}

#[test]
fn an_operand_is_fused_unless_it_is_wanted_in_memory() {
    let kernels = |stores: &str| {
        let text = format!(
            "fn (%x: Tensor[(4, 8), float32]) {{ my.rebase(abs(%x), axis=1, stores={stores}) }}"
        );
        fused(&text, &[&[4, 8]]).matches("Primitive=1").count()
    };
    assert_eq!((kernels("False"), kernels("True")), (1, 2));
}

#[test]
fn the_harness_finds_a_wrong_answer_for_another_layout() {
    let verdict = |errs: &str| {
        let call = format!("my.rebase([[1, 2], [4, 8]], axis=1, errs={errs})");
        let definition = ir::Definition::new::<Rebase>("my.rebase(x)");
        let mut registry = Registry::new();
        registry.add(definition.gives(&call, "[[0, 1], [0, 4]]"));
        testing::check_operator(&registry, "my.rebase").map_err(|failure| failure.to_string())
    };
    assert_eq!(verdict("False"), Ok(()));
    let message = verdict("True").unwrap_err();
    assert!(message.contains("`transposed`"), "{message}");
}

ir::attributes! {
    /// The sum of two matrices, under the name of the built-in product.
    pub struct Namesake = "matmul" {}
}

impl ir::Operator for Namesake {
    fn relation(&self, solver: &mut ir::Solver) -> Result<Type, TypeError> {
        let [a, _] = solver.tensors()?;
        Ok(a.clone().into())
    }

    fn compute(&self, x: &[te::Tensor], _: &[TensorType]) -> Result<Vec<te::Tensor>, TypeError> {
        Ok(vec![te::compute("sum", x[0].shape(), x[0].dtype(), |i| x[0].at(i) + x[1].at(i))])
    }
}

#[test]
fn an_operator_with_a_built_in_name_keeps_its_own_compute() {
    let text = "fn (%x: Tensor[(16, 16), float32]) { matmul(%x, %x) }";
    let filled = |value: f32| Array::from_vec(&[16, 16], vec![value; 256]).unwrap();
    let mut registry = Registry::new();
    registry.add(ir::Definition::new::<Namesake>("matmul(a, b)"));
    let compiled = Model::parse_with(text, &registry).unwrap().compile(&Options::new()).unwrap();
    assert_eq!(compiled.run(&[filled(3.0)]).unwrap(), [filled(6.0)]);
}
