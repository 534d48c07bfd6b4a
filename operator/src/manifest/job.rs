//! Pods that run one `selvage` command, and end.

use serde_json::{Value, json};

use super::{
    Builder,
    pod::{Mount, Role, USER},
};
use crate::{api::Resources, owner::Labels};

/// One command, and what it needs.
pub(crate) struct Task<'a> {
    pub(crate) component: &'static str,
    pub(crate) resources: &'a Resources,
    pub(crate) arguments: Vec<String>,
    pub(crate) environment: Option<Value>,
    pub(crate) mount: Mount,
    /// Claims by name, each with whether it is only read.
    pub(crate) claims: Vec<(String, bool)>,
}

/// Where a task has a claim. Its messages then name the claim.
pub(crate) fn claim_path(name: &str) -> String {
    format!("/claims/{name}")
}

impl Builder<'_> {
    /// The spec of a Job that runs `task` once. A command that can try again does so itself.
    pub(crate) fn job(self, task: Task) -> Value {
        let image = self.operator.image_for(self.spec);
        let role = Role {
            component: task.component,
            resources: task.resources,
            ports: Vec::new(),
            config: Default::default(),
            mounts: vec![task.mount],
            versions: Vec::new(),
            labels: Labels::new(),
            user: USER,
            container: json!({"image": image, "args": task.arguments, "env": task.environment}),
        };
        let mut template = self.template(&role, false);
        template["spec"]["restartPolicy"] = json!("Never");
        let (volumes, mounts): (Vec<_>, Vec<_>) = (task.claims.iter().enumerate())
            .map(|(index, (claim, read_only))| {
                let name = format!("claim-{index}");
                let source = json!({"claimName": claim, "readOnly": read_only});
                (
                    json!({"name": name, "persistentVolumeClaim": source}),
                    json!({"name": name, "mountPath": claim_path(claim), "readOnly": read_only}),
                )
            })
            .unzip();
        for (list, more) in
            [("/spec/volumes", volumes), ("/spec/containers/0/volumeMounts", mounts)]
        {
            if let Some(Value::Array(list)) = template.pointer_mut(list) {
                // A task has no file of settings.
                list.retain(|item| item["name"] != "config");
                list.extend(more);
            }
        }
        json!({"backoffLimit": 0, "template": template})
    }
}
