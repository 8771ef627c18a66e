# Two standing EKS managed node groups, of which one is empty. docs/how-to/patching.md explains them.
terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

variable "vpc_id" {
  type = string
}

variable "subnet_ids" {
  type = list(string)
}

variable "releases" {
  description = "The release of each group's AMI. Change only that of the group which is empty."
  type        = object({ blue = string, green = string })
}

module "eks" {
  source  = "terraform-aws-modules/eks/aws"
  version = "~> 21.0"

  name               = "prod"
  kubernetes_version = "1.34"
  vpc_id             = var.vpc_id
  subnet_ids         = var.subnet_ids

  # The module installs no add-on unless it is asked to, and a node with no CNI never becomes Ready.
  addons = {
    vpc-cni    = { before_compute = true }
    kube-proxy = {}
    coredns    = {}
  }

  eks_managed_node_groups = {
    for color, release in var.releases : color => {
      # Otherwise the name gets a suffix, which each rollout would have to spell out.
      use_name_prefix = false

      # Otherwise any apply after a new release starts EKS's own update of the group that has the nodes.
      use_latest_ami_release_version = false
      ami_release_version            = release

      # Either group may be the empty one, or hold every node. The module ignores later changes of the desired size.
      min_size     = 0
      max_size     = 20
      desired_size = color == "blue" ? 3 : 0

      instance_types = ["m7i.large"]
      labels         = { "mortise.sh/managed" = "true" }
    }
  }
}
