# All that `capacity run` needs of a Kubernetes cluster. Bind the role or roles that you use to its logon.
# With [provider] system = "kubernetes". Bind it in the provider's namespace only, with a RoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: soam-bridge-provider
rules:
  - { apiGroups: [batch], resources: [jobs], verbs: [create, list, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [list, delete] }
  - { apiGroups: [""], resources: [events], verbs: [list] }
---
# With [demand] system = "kubernetes". It needs a ClusterRoleBinding, since anybody's pod may land on a borrowed node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: soam-bridge-demand
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  - { apiGroups: [""], resources: [namespaces], verbs: [get] }
  - { apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [list] }
  - { apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list] }
  - { apiGroups: [""], resources: [nodes], verbs: [get, list, patch, delete] }
  - { apiGroups: [""], resources: [pods/eviction], verbs: [create] }
