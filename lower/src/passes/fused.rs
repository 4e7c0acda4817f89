//! A group of calls as one computation with a schedule.

use tenon_relay::{
    Anchored, Fusion, Graph, NodeId, Op, Substitution, TensorType, TypeError, computation_of,
};
use tenon_te::schedules::gpu::Sizes;
use tenon_te::{
    self as te, Array, Bindings, Computation, GpuTarget, Index, Scalar, Schedule, ScheduleError,
    Target, Var, schedules,
};

use super::{Feeder, Group, Part};
use crate::choice::call_text;

/// What work on the host gives, or its fault.
type HostResults = Result<Vec<Array>, String>;

/// A [`Group`] apart from its place in a graph. Equal ones need compiling only once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FusedCalls {
    inputs: Vec<TensorType>,
    members: Vec<Member>,
    anchor: Option<usize>,
    space: usize,
    feeder: Option<Feeder<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Member {
    op: Op,
    operands: Vec<Source>,
    results: Vec<TensorType>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Source {
    Input(usize),
    Member(usize),
    /// A constant that is part of the code, with the rank of the tensor that held it.
    Number(Scalar, usize),
}

/// A multiple of 1/4 or an infinity often allows simpler code. Other constants stay inputs, so that
/// kernels which differ only in them are one.
fn as_number(graph: &Graph, id: NodeId) -> Option<Source> {
    let array = graph[id].as_constant().filter(|array| array.len() == 1)?;
    let value = array.get(0);
    let quarters = 4.0 * value.to_f64();
    (quarters == quarters.trunc()).then_some(Source::Number(value, array.shape().len()))
}

impl FusedCalls {
    /// The calls of a group, and the nodes that are their inputs.
    pub fn new(graph: &Graph, group: &Group) -> (FusedCalls, Vec<NodeId>) {
        let mut inputs = group.inputs(graph);
        inputs.retain(|&input| as_number(graph, input).is_none());
        let position = |list: &[NodeId], id: NodeId| list.iter().position(|&own| own == id);
        let source = |&id: &NodeId| {
            let listed = position(&group.members, id)
                .map(Source::Member)
                .or_else(|| position(&inputs, id).map(Source::Input));
            listed.or_else(|| as_number(graph, id)).expect("it is a member, an input or a number")
        };
        let member = |&id: &NodeId| {
            let (op, operands) = graph[id].as_call().expect("members are calls");
            let results = graph[id].ty.tensors().into_iter().cloned().collect();
            Member { op: op.clone(), operands: operands.iter().map(source).collect(), results }
        };
        let kernel = FusedCalls {
            inputs: inputs.iter().map(|&input| graph.tensor_type(input).clone()).collect(),
            members: group.members.iter().map(member).collect(),
            anchor: group.anchor.and_then(|anchor| position(&group.members, anchor)),
            space: position(&group.members, group.space).unwrap_or(group.members.len() - 1),
            feeder: group.feeder.and_then(|Feeder { root, anchor }| {
                let anchor = anchor.and_then(|anchor| position(&group.members, anchor));
                Some(Feeder { root: position(&group.members, root)?, anchor })
            }),
        };
        (kernel, inputs)
    }

    /// The symbols in it, sorted.
    pub(crate) fn symbols(&self) -> Vec<Var> {
        let of_types = |types: &[TensorType]| {
            types.iter().flat_map(|ty| &ty.shape).flat_map(Index::vars).collect::<Vec<_>>()
        };
        let of_member = |own: &Member| [own.op.symbols().to_vec(), of_types(&own.results)].concat();
        let mut symbols = of_types(&self.inputs);
        symbols.extend(self.members.iter().flat_map(of_member));
        symbols.sort();
        symbols.dedup();
        symbols
    }

    /// The same with symbols replaced.
    pub(crate) fn substitute(&self, substitution: &Substitution) -> FusedCalls {
        let types = |types: &[TensorType]| {
            let shape = |ty: &TensorType| {
                ty.shape.iter().map(|dim| substitution.apply(dim)).collect::<Vec<_>>()
            };
            types.iter().map(|ty| ty.with_shape(shape(ty))).collect()
        };
        let member = |Member { op, operands, results }: &Member| Member {
            op: op.substitute(substitution),
            operands: operands.clone(),
            results: types(results),
        };
        FusedCalls {
            inputs: types(&self.inputs),
            members: self.members.iter().map(member).collect(),
            ..*self
        }
    }

    /// The names of its operators, joined by `+`.
    pub fn name(&self) -> String {
        let calls = self.members.iter().filter(|member| !member.op.is_view());
        calls.map(|member| member.op.name()).collect::<Vec<_>>().join("+")
    }

    /// Text that tells it from every other kernel, and is the same in every process.
    pub fn signature(&self) -> String {
        let inputs = self.inputs.iter().map(|input| format!("{input}"));
        let calls = self.members.iter().map(|Member { op, operands, .. }| {
            let operands = operands.iter().map(|source| match source {
                Source::Input(position) => format!("x{position}"),
                Source::Member(position) => format!("%{position}"),
                Source::Number(value, _) => value.to_string(),
            });
            call_text(op, operands)
        });
        format!(
            "({}) {}",
            inputs.collect::<Vec<_>>().join(", "),
            calls.collect::<Vec<_>>().join("; ")
        )
    }

    /// The member that a failed lookup is blamed on: the first that reads an index from data.
    pub fn suspect(&self) -> usize {
        let reads_data = |member: &Member| {
            let stages = computation_of(&member.op, &self.operand_types(member), &member.results)
                .map(|own| own.stages());
            let reads = stages
                .iter()
                .flatten()
                .filter_map(te::Tensor::as_compute)
                .flat_map(te::Compute::reads);
            reads.flat_map(|(_, at)| at).any(|at| at.reads_data())
        };
        let may_look_up = |&position: &usize| {
            let op = &self.members[position].op;
            op.fusion() != Fusion::Elementwise && !op.is_view()
        };
        let mut candidates = (0..self.members.len()).filter(may_look_up);
        let fallback = self.anchor.unwrap_or(self.members.len() - 1);
        if candidates.clone().all(|position| position == fallback) {
            return fallback;
        }
        candidates.find(|&position| reads_data(&self.members[position])).unwrap_or(fallback)
    }

    fn operand_types(&self, member: &Member) -> Vec<TensorType> {
        let type_of = |source: &Source| match *source {
            Source::Input(position) => self.inputs[position].clone(),
            Source::Member(position) => self.members[position].results[0].clone(),
            Source::Number(value, rank) => TensorType::new(vec![1; rank], value.dtype()),
        };
        member.operands.iter().map(type_of).collect()
    }

    /// The types of its inputs.
    pub fn input_types(&self) -> &[TensorType] {
        &self.inputs
    }

    /// The function of its results, if one of its members is done on the host. The others are views.
    pub fn on_host(&self) -> Option<impl Fn(&[Array], &Bindings) -> HostResults + use<>> {
        let functions: Vec<_> = self.members.iter().map(|member| member.op.on_host()).collect();
        let members = functions.iter().any(Option::is_some).then(|| self.members.clone())?;
        Some(move |inputs: &[Array], bindings: &Bindings| {
            let mut values: Vec<Vec<Array>> = Vec::new();
            for (member, function) in members.iter().zip(&functions) {
                let operand = |source: &Source| match *source {
                    Source::Input(position) => Ok(inputs[position].clone()),
                    Source::Member(position) => Ok(values[position][0].clone()),
                    Source::Number(value, rank) => Array::scalar(value).reshaped(&vec![1; rank]),
                };
                let operands: Result<Vec<_>, _> = member.operands.iter().map(operand).collect();
                let operands = operands.map_err(|fault| fault.to_string())?;
                let extent = |dim: &Index| usize::try_from(dim.eval(bindings)?).ok();
                let viewed = || {
                    let shape: Option<Vec<_>> =
                        member.results[0].shape.iter().map(extent).collect();
                    operands[0].reshaped(&shape?).ok().filter(|_| member.op.is_view())
                };
                values.push(match function {
                    Some(function) => function(&operands)?,
                    None => vec![viewed().ok_or("only a view can join a call on the host")?],
                });
            }
            Ok(values.pop().unwrap_or_default())
        })
    }

    /// The computes of its members, joined.
    pub fn compute(&self) -> Result<FusedCompute, TypeError> {
        let placeholder = |(position, x): (usize, &TensorType)| {
            te::placeholder(&format!("x{position}"), &x.shape, x.dtype)
        };
        let inputs: Vec<te::Tensor> = self.inputs.iter().enumerate().map(placeholder).collect();
        let mut values: Vec<Vec<te::Tensor>> = Vec::new();
        let (mut anchor, mut feeding, mut numbers) = (None, None, Vec::new());
        for (position, member) in self.members.iter().enumerate() {
            let operand = |source: &Source| match *source {
                Source::Input(position) => inputs[position].clone(),
                Source::Member(position) => values[position][0].clone(),
                Source::Number(value, rank) => {
                    numbers.push(te::compute(
                        "number",
                        &vec![Index::ONE; rank],
                        value.dtype(),
                        |_| te::Expr::constant(value),
                    ));
                    numbers[numbers.len() - 1].clone()
                }
            };
            let operands: Vec<te::Tensor> = member.operands.iter().map(operand).collect();
            values.push(member.op.checked_compute(&operands, &member.results)?);
            let own = || Some((member.op.clone(), Computation::new(&operands, &values[position])));
            if self.anchor == Some(position) {
                anchor = own();
            } else if self.feeder.is_some_and(|feeder| feeder.anchor == Some(position)) {
                feeding = own();
            }
        }
        let feeder = self.feeder.map(|feeder| (values[feeder.root][0].clone(), feeding));
        let mut outputs = values.pop().unwrap_or_default();
        if let Some([space]) = values.get(self.space).map(Vec::as_slice)
            && space.shape() != outputs[0].shape()
        {
            let root = outputs[0].clone();
            let element = |i: &[Index]| root.at(&Index::reshape(i, space.shape(), root.shape()));
            outputs[0] = te::compute("result", space.shape(), root.dtype(), element);
        }
        let window = self.members.last().and_then(|root| root.op.downcast_ref()).map(Part::window);
        Ok(FusedCompute {
            computation: Computation::new(&inputs, &outputs),
            anchor,
            feeder,
            numbers,
            window,
        })
    }
}

/// An operator, and its own part of the computation.
type Anchor = (Op, Computation);

/// What [`FusedCalls`] compute.
pub struct FusedCompute {
    /// Its outputs have the elements of the group's results, perhaps under another shape.
    pub computation: Computation,
    anchor: Option<Anchor>,
    /// The stage that feeds the anchor, and what anchors that.
    feeder: Option<(te::Tensor, Option<Anchor>)>,
    numbers: Vec<te::Tensor>,
    window: Option<te::Window>,
}

impl FusedCompute {
    /// The schedule with no steps, which writes in place where it can.
    pub fn unscheduled(&self) -> Result<Schedule, ScheduleError> {
        let mut schedule = Schedule::new(&self.computation)?;
        match &self.window {
            Some(window) => schedule.write_to(window.clone()),
            None => schedule.update_in_place(),
        }
        Ok(schedule)
    }

    /// The anchor's schedule, with the default for what that leaves.
    pub fn schedule(&self, target: &Target) -> Result<Schedule, ScheduleError> {
        let mut schedule = self.anchored(&|op, kernel| op.schedule(kernel, target))?;
        schedules::automatic(&mut schedule, target).map(|()| schedule)
    }

    /// As [`schedule`](Self::schedule), for a GPU.
    pub fn gpu_schedule(
        &self,
        target: &GpuTarget,
        sizes: &Sizes,
    ) -> Result<Schedule, ScheduleError> {
        let mut schedule = self.anchored(&|op, kernel| op.gpu_schedule(kernel, target))?;
        schedules::gpu::with_sizes(&mut schedule, target, sizes).map(|()| schedule)
    }

    fn anchored(
        &self,
        anchors_steps: &dyn Fn(&Op, &mut Anchored) -> Result<(), ScheduleError>,
    ) -> Result<Schedule, ScheduleError> {
        let mut schedule = self.unscheduled()?;
        // A contraction tiles the kernel's output, so all but its own stages are inlined first.
        let inner_stages = |(_, own): &Anchor| {
            let mut stages = own.stages();
            stages.retain(|stage| {
                !own.outputs.contains(stage)
                    || stage.as_compute().is_some_and(|compute| compute.as_element().is_none())
            });
            stages
        };
        let contraction = self.anchor.as_ref().filter(|(op, _)| op.fusion() == Fusion::Contraction);
        let mut own = contraction.map(inner_stages);
        for (own, (stage, anchor)) in own.iter_mut().zip(&self.feeder) {
            own.extend(anchor.iter().flat_map(inner_stages).chain([stage.clone()]));
        }
        for stage in self
            .computation
            .stages()
            .iter()
            .rev()
            .filter(|stage| !self.computation.outputs.contains(stage))
        {
            let is_plain = stage.as_compute().is_some_and(|compute| compute.as_element().is_some());
            if self.numbers.contains(stage)
                || (is_plain && own.as_ref().is_some_and(|own| !own.contains(stage)))
            {
                let name = schedule.name_of(stage).unwrap_or_default().to_owned();
                schedule.stage(&name).inline()?;
            }
        }
        if let Some((op, own)) = &self.anchor {
            let output = &self.computation.outputs[0];
            let feeder = self.feeder.as_ref().map(|(stage, _)| stage);
            anchors_steps(op, &mut Anchored::new(&mut schedule, own, output).fed_by(feeder))?;
        }
        if let Some((stage, Some((op, own)))) = &self.feeder {
            anchors_steps(op, &mut Anchored::new(&mut schedule, own, stage))?;
        }
        Ok(schedule)
    }
}
