"""TFRecord files and LMDB databases, read without the libraries that wrote them."""
