backends:
  shop:
    type: http
    url: SHOP_URL

tools:
  - name: shop.get_product
    description: Look a product up by its SKU, such as TEA-1.
    backend: shop
    effect: read
    input_schema:
      type: object
      required: [sku]
      properties:
        sku: {type: string, pattern: '^[A-Z]+-\d+$'}
    request: {method: GET, path: "/products/{sku}"}

  - name: shop.search
    description: List the products up to a price, cheapest first.
    backend: shop
    effect: read
    input_schema:
      type: object
      properties:
        max_cents: {type: integer, minimum: 0}
        limit: {type: integer, minimum: 1, maximum: 50}
    request: {method: GET, path: /products}
    output_profile: {data_path: $.products, fields: [sku, cents]}

  - name: shop.shipping_quote
    description: What shipping costs. The service behind this fails two times out of three.
    backend: shop
    effect: read
    input_schema:
      type: object
      required: [country]
      properties:
        country: {enum: [DE, GB, US]}
    request: {method: GET, path: /shipping}

  - name: shop.place_order
    description: Order a product.
    backend: shop
    effect: write
    input_schema:
      type: object
      required: [sku, quantity]
      properties:
        sku: {type: string}
        quantity: {type: integer, minimum: 1, maximum: 10}
    request: {method: POST, path: /orders}

  - name: shop.pay
    description: Charge the customer's card. The service takes the money, then loses the connection.
    backend: shop
    effect: write
    input_schema:
      type: object
      required: [order, cents]
      properties:
        order: {type: string}
        cents: {type: integer, minimum: 1}
    request: {method: POST, path: /payments}
