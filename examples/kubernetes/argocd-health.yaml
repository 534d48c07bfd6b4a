# Teaches Argo CD when a SubChain or a Committer is healthy. Merge it into Argo CD's settings:
#
#   kubectl -n argocd patch configmap argocd-cm --patch-file argocd-health.yaml
data:
  resource.customizations.health.selvage.dev_SubChain: &health |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "waiting for the operator"}
    end
    local byReason = {
      Ready = "Healthy", Paused = "Suspended",
      Starting = "Progressing", Updating = "Progressing", SourceNotFound = "Progressing",
    }
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" then
        return {status = byReason[condition.reason] or "Degraded", message = condition.message}
      end
    end
    return {status = "Progressing"}
  resource.customizations.health.selvage.dev_Committer: *health
