apiVersion: v2
name: shop
description: An application and its migration, as an ordinary Job. Nothing in it knows of jobgate.
version: 1.0.0
