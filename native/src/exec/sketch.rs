//! Builds small models in memory, for checks that must run from the one binary.

use super::data::{Element, HostData};
use super::{Model, Plan, Session, Settings, feeds};
use crate::tune::Chooser;
use anyhow::Result;
use highwater_core::memory_types::DeviceKind;
use highwater_proto::onnx::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TensorShapeProto, TypeProto,
    ValueInfoProto, tensor_shape_proto::Dimension, type_proto,
};

/// Each method gives the name of the value that it adds.
#[derive(Clone, Default)]
pub struct Sketch {
    graph: GraphProto,
}

impl Sketch {
    fn next_name(&self, stem: &str) -> String {
        format!("{stem}{}", self.graph.node.len() + self.graph.initializer.len() + self.graph.input.len())
    }

    pub fn input(&mut self, element: Element, dims: &[i64]) -> String {
        let dim = dims.iter().map(|size| Dimension { dim_value: Some(*size), ..Default::default() }).collect();
        let tensor_type = Some(type_proto::Tensor { elem_type: element as i32, shape: Some(TensorShapeProto { dim }) });
        let name = self.next_name("input");
        self.graph.input.push(ValueInfoProto { name: name.clone(), r#type: Some(TypeProto { tensor_type }) });
        name
    }

    fn initializer(&mut self, element: Element, dims: &[i64], data: TensorProto) -> String {
        let name = self.next_name("weight");
        self.graph.initializer.push(TensorProto {
            name: name.clone(),
            data_type: element as i32,
            dims: dims.to_vec(),
            ..data
        });
        name
    }

    /// Random, and scaled so that a layer keeps the size of its input.
    pub fn weight(&mut self, dims: &[i64]) -> String {
        let mut random = fastrand::Rng::with_seed(self.graph.initializer.len() as u64);
        let scale = (3.0 / dims.iter().skip(1).product::<i64>() as f32).sqrt();
        let float_data = (0..dims.iter().product()).map(|_| (random.f32() * 2.0 - 1.0) * scale).collect();
        self.initializer(Element::F32, dims, TensorProto { float_data, ..Default::default() })
    }

    pub fn float(&mut self, value: f32) -> String {
        self.initializer(Element::F32, &[], TensorProto { float_data: vec![value], ..Default::default() })
    }

    pub fn integers(&mut self, dims: &[i64], values: &[i64]) -> String {
        self.initializer(Element::I64, dims, TensorProto { int64_data: values.to_vec(), ..Default::default() })
    }

    pub fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.op_with(op, inputs, &[])
    }

    /// An attribute is read as a list, or as its first integer, whichever the op wants.
    pub fn op_with(&mut self, op: &str, inputs: &[&str], attributes: &[(&str, &[i64])]) -> String {
        let attribute = |(name, ints): &(&str, &[i64])| AttributeProto {
            name: (*name).into(),
            i: ints[0],
            ints: ints.to_vec(),
            ..Default::default()
        };
        let name = self.next_name(op);
        self.graph.node.push(NodeProto {
            name: name.clone(),
            op_type: op.into(),
            input: inputs.iter().map(|input| (*input).into()).collect(),
            output: vec![name.clone()],
            attribute: attributes.iter().map(attribute).collect(),
            ..Default::default()
        });
        name
    }

    /// The latest node.
    pub fn last_node(&mut self) -> Option<&mut NodeProto> {
        self.graph.node.last_mut()
    }

    pub fn output(&mut self, name: &str) {
        self.graph.output.push(ValueInfoProto { name: name.into(), r#type: None });
    }

    /// A session that has not loaded yet, and seeded inputs for it.
    pub fn session(&self, settings: Settings, chooser: Chooser) -> Result<(Session, Vec<HostData>)> {
        let opset_import = vec![OperatorSetIdProto { version: 20, ..Default::default() }];
        let model = Model::new(ModelProto { graph: Some(self.graph.clone()), opset_import, ..Default::default() });
        let inputs = feeds(&model, Vec::new(), &Default::default(), 0)?;
        let plan = Plan::new(model, if settings.gpu.is_some() { DeviceKind::Gpu } else { DeviceKind::Cpu })?;
        Ok((Session::new(plan, settings, chooser)?, inputs))
    }

    /// The outputs of one step, with these algorithms wherever they apply.
    pub fn run(&self, settings: Settings, algorithms: &[&str]) -> Result<Vec<HostData>> {
        let mut chooser = Chooser::default();
        chooser.forced = algorithms.iter().map(|name| (*name).to_owned()).collect();
        let (mut session, inputs) = self.session(settings, chooser)?;
        session.load()?;
        session.step(&inputs, false)
    }
}
