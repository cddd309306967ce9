"""Reads TFRecord files and LMDB databases without TensorFlow or Caffe2."""
