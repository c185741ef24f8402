"""Training of `voc-mobile` by distillation from a DINOv2 teacher."""
