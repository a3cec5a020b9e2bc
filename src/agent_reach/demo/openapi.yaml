# The part of the shop that the quick start uses.
openapi: 3.1.0
info: {title: Shop, version: "1"}
servers: [{url: /}]
paths:
  /products:
    get:
      operationId: list_products
      summary: List the products, cheapest first.
      parameters:
        - {name: max_cents, in: query, description: The highest price., schema: {type: integer, minimum: 0}}
      responses: {"200": {description: The products.}}
  /products/{sku}:
    get:
      operationId: get_product
      summary: Look a product up by its SKU, such as TEA-1.
      parameters:
        - {name: sku, in: path, required: true, schema: {type: string}}
      responses: {"200": {description: The product.}, "404": {description: There is no such product.}}
  /orders:
    post:
      operationId: place_order
      summary: Order a product.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [sku, quantity]
              properties:
                sku: {type: string}
                quantity: {type: integer, minimum: 1, maximum: 100}
      responses: {"201": {description: The order.}}
