{{- $name := include "tonnage.name" . }}
{{- $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- $active := eq .Values.mode "active" }}
{{- $groups := include "tonnage.hasGroups" . }}
{{- $buys := include "tonnage.buys" . }}

{{- $everywhere := $rules.schedule }}
{{- if .Values.scheduler.enabled }}{{ $everywhere = concat $everywhere $rules.readQueues }}{{ end }}
{{- if $buys }}{{ $everywhere = concat $everywhere $rules.buy }}{{ end }}
{{- if and $buys $active }}{{ $everywhere = concat $everywhere $rules.noticeRivals }}{{ end }}
{{- if $active }}{{ $everywhere = concat $everywhere $rules.shareDuties }}{{ end }}
{{- if .Values.nodePools.enabled }}{{ $everywhere = concat $everywhere $rules.buyFromPools }}{{ end }}
{{- if .Values.nodeGroups.provisioningRequests }}
  {{- $everywhere = concat $everywhere $rules.serveProvisioningRequests }}
{{- end }}

{{- $atHome := list }}
{{- if $active }}{{ $atHome = concat $rules.lead $rules.pause $rules.remember }}{{ end }}
{{- if $groups }}
  {{- $atHome = concat $atHome $rules.readPriorities }}
  {{- with .Values.nodeGroups.statusConfigMap }}
    {{- $status := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list .) }}
    {{- $atHome = append $atHome (set $status "verbs" (list "create" "patch")) }}
  {{- end }}
{{- end }}

{{- $roles := list (dict "name" $name "rules" $everywhere) }}
{{- $roles = append $roles (dict "name" $name "namespace" .Release.Namespace "rules" $atHome) }}
{{- if and $buys .Values.steering }}
  {{- $roles = append $roles (dict "name" (print $name "-steering") "rules" $rules.steer) }}
{{- end }}
{{- if include "tonnage.selfManaged" . }}
  {{- $roles = append $roles (dict "name" (print $name "-bootstrap-tokens") "namespace" "kube-system" "rules" $rules.mintBootstrapTokens) }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "tonnage.metadata" . | nindent 2 }}
  {{- if and (include "tonnage.federated" .) .Values.azure.clientId }}
  annotations:
    azure.workload.identity/client-id: {{ quote .Values.azure.clientId }}
    {{- with .Values.azure.tenantId }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}

{{- range $role := $roles }}
{{- $granted := list }}
{{- range $rule := $role.rules }}
  {{- $verbs := list }}
  {{- range $rule.verbs }}
    {{- if or $active (has . (list "get" "list" "watch")) }}{{ $verbs = append $verbs . }}{{ end }}
  {{- end }}
  {{- if $verbs }}{{ $granted = append $granted (set (deepCopy $rule) "verbs" $verbs) }}{{ end }}
{{- end }}
{{- if $granted }}
{{- $kind := ternary "Role" "ClusterRole" (hasKey $role "namespace") }}
{{- $metadata := set (omit $role "rules") "labels" (include "tonnage.labels" $ | fromYaml) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $granted }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
