reprise_layer(graphs reprise_ops)
