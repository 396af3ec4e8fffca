{{/*
Kubelet replaces its files by rename, so the store must mount their whole directory. That also holds
every pod's secrets, the node's keys, and sockets, which a read-only mount leaves open. Empty mounts
cover those parts.

A mount point cannot be made inside a read-only mount. Kubelet itself always makes the directories in
`dra-store.alwaysMasked`. Each of the others is covered by an empty subdirectory of its own, since
kubelet makes a hostPath's parents too.

The path is the same as on the host, because the proxy and kubelet tell each other of sockets by path.
*/}}
{{- define "dra-store.alwaysMasked" -}}
pods plugins plugins_registry pod-resources
{{- end -}}

{{- define "dra-store.kubeletMounts" -}}
{{- $root := clean .Values.kubelet.root -}}
- name: kubelet
  mountPath: {{ $root | quote }}
  readOnly: true
  # Without this, the volumes that were mounted when the store started would stay mounted in it.
  mountPropagation: HostToContainer
{{- range include "dra-store.alwaysMasked" . | splitList " " }}
{{- if and $.Values.proxy.enabled (eq . "plugins_registry") }}
- {name: kubelet-registry, mountPath: {{ printf "%s/%s" $root . | quote }}}
{{- else if and $.Values.proxy.enabled (eq . "plugins") }}
- {name: driver-mount-points, mountPath: {{ printf "%s/%s" $root . | quote }}}
{{- else }}
- {name: mask, mountPath: {{ printf "%s/%s" $root . | quote }}, readOnly: true}
{{- end }}
{{- end }}
{{- range $index, $name := .Values.kubelet.maskedDirectories }}
- {name: mask-{{ $index }}, mountPath: {{ printf "%s/%s" $root $name | quote }}, readOnly: true}
{{- end }}
{{- range .Values.kubelet.maskedFiles }}
- {name: mask-file, mountPath: {{ printf "%s/%s" $root . | quote }}, readOnly: true}
{{- end }}
{{- if .Values.proxy.enabled }}
- {name: proxy-registry, mountPath: {{ clean .Values.proxy.registryDir | quote }}, readOnly: true}
{{- range $index, $driver := .Values.proxy.drivers }}
- {name: driver-{{ $index }}, mountPath: {{ printf "%s/plugins/%s" $root $driver | quote }}, readOnly: true}
{{- end }}
{{- end }}
{{- end -}}

{{- define "dra-store.kubeletVolumes" -}}
{{- $root := clean .Values.kubelet.root -}}
- name: kubelet
  hostPath: {path: {{ $root | quote }}, type: Directory}
- name: mask
  emptyDir: {}
{{- range $index, $name := .Values.kubelet.maskedDirectories }}
- name: mask-{{ $index }}
  hostPath: {path: {{ printf "%s/%s/.dra-store-mask" $root $name | quote }}, type: DirectoryOrCreate}
{{- end }}
{{- if .Values.kubelet.maskedFiles }}
- name: mask-file
  hostPath: {path: /dev/null, type: CharDevice}
{{- end }}
{{- if .Values.proxy.enabled }}
- name: kubelet-registry
  hostPath: {path: {{ printf "%s/plugins_registry" $root | quote }}, type: Directory}
- name: proxy-registry
  hostPath: {path: {{ clean .Values.proxy.registryDir | quote }}, type: DirectoryOrCreate}
- name: driver-mount-points
  emptyDir: {}
{{- range $index, $driver := .Values.proxy.drivers }}
- name: driver-{{ $index }}
  hostPath: {path: {{ printf "%s/plugins/%s" $root $driver | quote }}, type: DirectoryOrCreate}
{{- end }}
{{- end }}
{{- end -}}
