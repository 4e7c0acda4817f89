//! Random programs that have the shape of a pattern, or nearly.

use tenon_te::{Array, DType, Scalar};

use super::matching::element;
use super::{CallForm, Form, Pattern, Variable};
use crate::ops::Matmul;
use crate::optimizer::rules::REGISTRY;
use crate::optimizer::trial_values::{mixed, shortened, values};
use crate::{
    AttributeType, AttributeValue, Builder, Dataflow, Definition, Dim, Field, NodeId, Op,
    TensorType,
};

/// How often a call is drawn again before its operands fit, and how many calls one program may draw.
const MOST_ATTEMPTS: usize = 12;
const MOST_DRAWS: usize = 60;

/// What a pattern's `?f` may be, if it does not say.
const ANY_OPERATOR: &[&str] =
    &["exp", "negative", "sum", "transpose", "nn.softmax", "add", "multiply", "matmul"];
/// The conditions that only a constant meets.
const OF_CONSTANTS: &[&str] = &[
    "is_constant",
    "is_literal",
    "is_zero",
    "is_positive",
    "is_small",
    "is_scale",
    "is_power_of_two",
];

#[derive(Clone)]
enum Bound {
    Tensor(NodeId),
    Operator(Op),
    Attribute(AttributeValue),
}

/// What a call asks of one operand.
#[derive(Clone, Copy, Default)]
struct Wish {
    dtype: Option<DType>,
    rank: Option<usize>,
    is_indices: bool,
}

struct Sampler<'a> {
    pattern: &'a Pattern,
    state: u64,
    b: Builder,
    bound: Vec<Option<Bound>>,
    draws: usize,
    /// Most tensors have this type, so that they fit together.
    usual: TensorType,
    /// Whether it may stray from the pattern.
    is_near_miss: bool,
}

impl Pattern {
    /// The program with this number, unless its parts did not fit. One in four strays from the
    /// pattern: in a number, an attribute or a repeated variable. No condition is looked at but to
    /// choose constants and products, so many others are near misses too.
    pub(in crate::optimizer) fn sample(&self, number: u64) -> Option<Dataflow> {
        let mut sampler = Sampler {
            pattern: self,
            state: number << 20,
            b: Builder::expanding(),
            bound: vec![None; self.variables.len()],
            draws: 0,
            usual: TensorType::scalar(DType::F32),
            is_near_miss: number % 4 == 3,
        };
        let rank = sampler.pick(&[1, 2, 2, 3, 3, 4, 4]);
        let (extent, is_even) = (2 + sampler.below(2), sampler.chance(70));
        let shape: Vec<_> =
            (0..rank).map(|_| if is_even { extent } else { 1 + sampler.below(4) }).collect();
        sampler.usual = TensorType::new(
            shape,
            if sampler.chance(60) { DType::F32 } else { sampler.pick(DType::COMMON) },
        );
        let result = sampler.tensor(&self.shape, Wish::default())?;
        let graph = sampler.b.graph();
        let is_parameter = |&id: &NodeId| graph[id].variable_name().is_some();
        let parameters: Vec<NodeId> =
            graph.reachable(&[result]).into_iter().filter(is_parameter).collect();
        graph[result].as_call()?;
        Some(Dataflow::extract(graph, &parameters, &[result]))
    }

    /// Whether a variable must meet one of these conditions or fail it, if the pattern says.
    fn wants(&self, variable: Variable, conditions: &[&str]) -> Option<bool> {
        self.conditions.iter().find_map(|condition| match &condition.test {
            Form::Helper(helper, arguments) if conditions.contains(&helper.name()) => {
                matches!(arguments[0], Form::Variable(own) if own == variable)
                    .then_some(!condition.is_negated)
            }
            _ => None,
        })
    }
}

impl Sampler<'_> {
    fn below(&mut self, count: usize) -> usize {
        self.state += 1;
        mixed(self.state) as usize % count.max(1)
    }

    fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    fn strays(&mut self) -> bool {
        self.is_near_miss && self.chance(25)
    }

    /// What a variable is bound to, unless this use of it strays.
    fn known(&mut self, variable: Variable) -> Option<Bound> {
        self.bound[variable].clone().filter(|_| !self.strays())
    }

    fn shape(&mut self, rank: Option<usize>) -> Vec<Dim> {
        let mut shape = self.usual.shape.clone();
        let axis = self.below(shape.len());
        let ones = |shape: &mut [Dim]| shape.fill(Dim::ONE);
        match self.below(20) {
            0 => shape.clear(),
            1 | 2 => drop(shape.drain(..axis)),
            3 | 4 => ones(shape.get_mut(2..).unwrap_or_default()),
            5 | 6 => shape[axis] = Dim::ONE,
            7 => shape[axis] = (1 + self.below(5)).into(),
            8..=10 => {
                shape.drain(..axis);
                ones(&mut shape[1..]);
            }
            _ => {}
        }
        if let Some(rank) = rank {
            shape.resize(rank, self.usual.shape[axis].clone());
        }
        shape
    }

    fn tensor(&mut self, form: &Form, wish: Wish) -> Option<NodeId> {
        let dtype = wish.dtype.unwrap_or(self.usual.dtype);
        let (variable, node) = match form {
            Form::Call(call) => return (0..MOST_ATTEMPTS).find_map(|_| self.call(call, wish)),
            Form::Number(number) => {
                let number = if self.strays() {
                    self.pick(&[-number, number + 1.0, number * 1.01])
                } else {
                    *number
                };
                let rank = wish.rank.or(self.chance(70).then_some(0));
                let shape = self.shape(rank);
                return self.filled(&shape, element(dtype, number)?);
            }
            Form::Named(variable, inner) => (*variable, self.tensor(inner, wish)?),
            Form::Variable(variable) => match self.known(*variable) {
                Some(Bound::Tensor(node)) => return Some(node),
                _ => (*variable, self.leaf(*variable, dtype, wish)?),
            },
            Form::Literal(_) | Form::Helper(..) => return None,
        };
        self.bound[variable] = Some(Bound::Tensor(node));
        Some(node)
    }

    fn filled(&mut self, shape: &[Dim], value: Scalar) -> Option<NodeId> {
        let shape = TensorType::new(shape, value.dtype()).static_shape()?;
        Some(self.b.constant(Array::from_fn(value.dtype(), &shape, |_| value).ok()?))
    }

    fn leaf(&mut self, variable: Variable, dtype: DType, wish: Wish) -> Option<NodeId> {
        let ty = TensorType::new(self.shape(wish.rank), dtype);
        if wish.is_indices {
            let shape = self.pick(&[vec![], vec![1], vec![5], vec![5], vec![2, 2]]);
            let indices = Array::from_fn(dtype, &shape, |at| {
                Scalar::from((mixed(self.state + at as u64) % 4) as i64 - 1)
            });
            return Some(self.b.constant(indices.ok()?));
        }
        if self.pattern.wants(variable, &["is_product"]) == Some(true)
            && ty.rank() >= 2
            && self.chance(90)
        {
            let [rows, columns] =
                [1, 2].map(|back| self.b.variable("factor", ty.with_extent(ty.rank() - back, 2)));
            return self.b.call(Matmul::new(), &[rows, columns]).ok();
        }
        let share = self
            .pattern
            .wants(variable, OF_CONSTANTS)
            .map_or(25, |wanted| if wanted { 90 } else { 10 });
        if !self.chance(share) {
            Some(self.b.variable(&self.pattern.variables[variable].0, ty))
        } else if self.chance(35) {
            let number =
                self.pick(&[0.0, -0.0, 1.0, 2.0, 0.25, -8.0, 3.0, 1e-3, f64::INFINITY, f64::NAN]);
            self.filled(&ty.shape, Scalar::from_f64(dtype, number))
        } else {
            Some(self.b.constant(values(&ty, self.state, None).and_then(shortened).ok()?))
        }
    }

    /// One attempt at a call, which binds nothing if it fails.
    fn call(&mut self, call: &CallForm, wish: Wish) -> Option<NodeId> {
        self.draws += 1;
        let before = (self.draws <= MOST_DRAWS).then(|| self.bound.clone())?;
        self.attempt(call, wish).or_else(|| {
            self.bound = before;
            None
        })
    }

    fn attempt(&mut self, call: &CallForm, wish: Wish) -> Option<NodeId> {
        let definition = match &call.definitions[..] {
            [] => REGISTRY.get(self.pick(ANY_OPERATOR))?,
            written => &written[self.below(written.len())],
        };
        let (name, mut operands) = (&*definition.name, Vec::<NodeId>::new());
        for (position, form) in call.operands.iter().enumerate() {
            let beside =
                operands.get(usize::from(name == "where")).and_then(|&own| self.b.tensor(own).ok());
            let mut own =
                Wish { dtype: beside.map(|ty| ty.dtype).or(wish.dtype), ..Wish::default() };
            match (name, position) {
                ("where", 0) => own.dtype = Some(DType::Bool),
                ("cast", _) => own.dtype = Some(self.pick(DType::COMMON)),
                ("take", 1) => (own.dtype, own.is_indices) = (Some(DType::I32), true),
                ("nn.pad", 1) => own.rank = Some(0),
                ("nn.layer_norm" | "nn.rms_norm", 1..) => own.rank = Some(1),
                _ => {}
            }
            operands.push(self.tensor(form, own)?);
        }
        let first =
            operands.first().and_then(|&own| self.b.tensor(own).ok()).unwrap_or(self.usual.clone());
        // An operand may have bound the operator.
        let op = match call.operator.and_then(|variable| self.known(variable)) {
            Some(Bound::Operator(op)) => op,
            _ => self.operator(definition, call, &first)?,
        };
        if let Some(variable) = call.operator {
            self.bound[variable] = Some(Bound::Operator(op.clone()));
        }
        self.b.call(op, &operands).ok()
    }

    fn operator(&mut self, definition: &Definition, call: &CallForm, x: &TensorType) -> Option<Op> {
        let mut attributes = Vec::new();
        for field in &definition.fields {
            let written = call.attributes.iter().find(|own| own.0 == field.name).map(|own| &own.1);
            let value = match written {
                Some(Form::Literal(value)) if !self.strays() => Some(value.clone()),
                Some(&Form::Variable(variable)) => {
                    let value = match self.known(variable) {
                        Some(Bound::Attribute(value)) => value,
                        _ => {
                            self.attribute(&definition.name, field, x).or(field.default.clone())?
                        }
                    };
                    self.bound[variable] = Some(Bound::Attribute(value.clone()));
                    Some(value)
                }
                None if !call.is_open && !self.strays() => None,
                _ => self.attribute(&definition.name, field, x),
            };
            attributes.extend(value.map(|value| (field.name.to_owned(), value)));
        }
        definition.instantiate(&attributes).ok()
    }

    fn list(&mut self, length: usize, items: &[i64]) -> Vec<i64> {
        (0..length).map(|_| self.pick(items)).collect()
    }

    /// A value that may suit an attribute of this name, or `None` for its default.
    fn attribute(
        &mut self,
        operator: &str,
        field: &Field,
        x: &TensorType,
    ) -> Option<AttributeValue> {
        let (rank, spatial) = (x.rank(), x.rank().saturating_sub(2));
        Some(match field.name {
            "axis"
                if matches!(field.default, Some(AttributeValue::None))
                    && operator != "take"
                    && self.chance(30) =>
            {
                vec![self.below(rank), self.below(rank)].to_value()
            }
            "axis" => self.below(rank).to_value(),
            "axes" => {
                let mut order: Vec<usize> = (0..rank).collect();
                (0..rank.min(1 + self.below(2)))
                    .for_each(|_| order.swap(self.below(rank), rank - 1));
                order.to_value()
            }
            "newshape" => self.regrouped(&x.shape).to_value(),
            "shape" => {
                let filled = x.shape.iter().map(|own| {
                    if *own == Dim::ONE { self.usual.shape[0].clone() } else { own.clone() }
                });
                let mut shape: Vec<Dim> = filled.collect();
                shape.splice(
                    ..0,
                    self.usual.shape.iter().take(self.usual.rank().saturating_sub(rank)).cloned(),
                );
                shape.splice(..0, self.chance(30).then(|| 2.into()));
                shape.to_value()
            }
            "begin" => self.list(rank, &[0, 0, 0, 1]).to_value(),
            "size" => {
                let part = |own: &Dim| {
                    self.pick(&[own.clone(), own.clone(), Dim::ONE, (own - 1).maximum(1)])
                };
                x.shape.iter().map(part).collect::<Vec<_>>().to_value()
            }
            "strides" if operator == "slice" => {
                self.list(rank, &[1, 1, 1, 1, 1, 1, 2, -1]).to_value()
            }
            "pad_width" => {
                let widths = |axis| {
                    if axis < 2 && self.chance(90) {
                        vec![0, 0]
                    } else {
                        self.list(2, &[0, 1, 1, 2, -1])
                    }
                };
                (0..rank).map(widths).collect::<Vec<_>>().to_value()
            }
            "pool_size" => self.list(spatial, &[1, 2, 2]).to_value(),
            "dtype" if field.default.is_none() => self.pick(DType::COMMON).to_value(),
            "a_min" => {
                self.pick(&[0.0, 0.0, -0.0, -1.5, 7.5, f64::NEG_INFINITY, f64::NAN]).to_value()
            }
            "a_max" => self.pick(&[0.0, -0.0, 1.0, 50.5, f64::INFINITY, f64::INFINITY]).to_value(),
            "keepdims" => self.chance(60).to_value(),
            _ if self.chance(70) => return None,
            "strides" | "dilation" => self.list(spatial, &[1, 2]).to_value(),
            "padding" => self.list(2 * spatial, &[0, 1]).to_value(),
            "transpose_a" | "transpose_b" | "count_include_pad" => true.to_value(),
            _ if self.chance(60) => return None,
            "groups" => x.shape.get(1)?.to_value(),
            "data_layout" | "layout" if rank == 4 => "NHWC".to_owned().to_value(),
            "kernel_layout" if rank == 4 => "HWIO".to_owned().to_value(),
            "mode" => "wrap".to_owned().to_value(),
            "pad_mode" => "edge".to_owned().to_value(),
            _ if matches!(field.default, Some(AttributeValue::Bool(false))) => true.to_value(),
            _ => return None,
        })
    }

    /// Another shape of the same size.
    fn regrouped(&mut self, shape: &[Dim]) -> Vec<Dim> {
        let (mut shape, axis) = (shape.to_vec(), self.below(shape.len()));
        match self.below(5) {
            0 => shape.reverse(),
            1 => shape.retain(|own| *own != Dim::ONE),
            2 | 3 if axis + 1 < shape.len() => shape[axis] = shape.remove(axis) * &shape[axis],
            _ => shape.insert(axis, Dim::ONE),
        }
        shape
    }
}
